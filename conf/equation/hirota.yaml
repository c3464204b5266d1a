# A soliton of the equation of Hirota (1973), which has third-order dispersion.
name: hirota
residual: I*u_t + u_xx + 2*abs(u)**2*u + I*b*(u_xxx + 6*abs(u)**2*u_x)
coefficients: {b: 0.5}
solution: sech(x - b*t)*exp(I*t)
boundary: periodic
domain: {x: [-18, 18], t: [-2, 2]}
