# Cubic-quintic NLSE with a Scarf II potential (PPTS-PINNs, NLSE1).
name: cqnlse
residual: I*u_t + u_xx + alpha*abs(u)**2*u + beta*abs(u)**4*u + V*u
coefficients: {alpha: 1.0, beta: 0.0, V0: 1.0, W0: 0.5}
definitions:
  amplitude: sqrt((2 - V0 + W0**2/9)/alpha)*sech(x)
solution: amplitude*exp(I*(t + W0/3*arctan(sinh(x))))
# The paper's solution holds for beta = 0; the last term keeps it exact for any beta.
potential: V0*sech(x)**2 + I*W0*sech(x)*tanh(x) - beta*amplitude**4
solution_symmetry: pt
domain: {x: [-1, 1], t: [0, 1]}
grid: {x: 41, t: 21}
noise_kind: relative_sign
