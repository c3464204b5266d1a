# A moving soliton of the cubic-quintic equation (Pushkarov, Pushkarov and Tomov, 1979).
name: cubic_quintic
residual: I*u_t + u_xx + (abs(u)**2 - abs(u)**4/2)*u
solution: sqrt(1.2/(1 + sqrt(0.2)*cosh(sqrt(1.2)*(x - sqrt(2)*t + 10))))*exp(I*(x/sqrt(2) - 0.2*t))
domain: {x: [-30, 30], t: [0, 10]}
