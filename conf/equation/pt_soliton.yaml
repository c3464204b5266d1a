# For task=stationary: a soliton in a PT-symmetric Scarf II potential.
name: pt_soliton
residual: u_xx + abs(u)**2*u + V*u - mu*u
unknown: [mu]
coefficients: {V0: 1.0, W0: 0.5}
potential: V0*sech(x)**2 + I*W0*sech(x)*tanh(x)
initial: exp(-x**2)
power: 2.0555555555555554  # 2 (2 - V0 + W0²/9), at which mu = 1 and the solution below holds
solution: sqrt(2 - V0 + W0**2/9)*sech(x)*exp(I*W0/3*arctan(sinh(x)))
domain: {x: [-20, 20]}
