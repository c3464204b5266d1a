# A soliton in a PT-symmetric Scarf II potential (Musslimani, Makris, El-Ganainy and Christodoulides, 2008).
name: scarf
residual: I*u_t + u_xx + abs(u)**2*u + V*u
coefficients: {V0: 1.0, W0: 0.5}
potential: V0*sech(x)**2 + I*W0*sech(x)*tanh(x)
solution: sqrt(2 - V0 + W0**2/9)*sech(x)*exp(I*(t + W0/3*arctan(sinh(x))))
solution_symmetry: pt
domain: {x: [-10, 10], t: [0, 5]}
