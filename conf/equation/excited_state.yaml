# For task=stationary: the first excited state in a harmonic trap. The solution, with mu = 3, holds for g = 0.
name: excited_state
residual: -u_xx + x**2*u + g*abs(u)**2*u - mu*u
unknown: [mu]
coefficients: {g: 0.0}
initial: x*sech(x)
power: 1.0
solution: sqrt(2/sqrt(pi))*x*exp(-x**2/2)
domain: {x: [-10, 10]}
