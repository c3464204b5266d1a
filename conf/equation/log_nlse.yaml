# Logarithmic NLSE with a harmonic potential (PPTS-PINNs, NLSE2).
name: log_nlse
residual: I*u_t + u_xx - V*u - sigma*log(abs(u)**2)*u
coefficients: {sigma: -1.0, V0: 1.0, W0: 0.2}
definitions:
  omega: (sqrt(sigma**2 + 4*V0) - sigma)/4
  mu: 2*omega + W0**2/(16*omega**2)
solution: exp(-omega*x**2)*exp(-I*(W0*x/(4*omega) + mu*t))
potential: V0*x**2 + I*W0*x
solution_symmetry: pt
domain: {x: [-1, 1], t: [0, 1]}
grid: {x: 41, t: 21}
noise_kind: relative_sign
published_as: log_nlse
