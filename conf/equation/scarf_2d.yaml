# The cubic NLSE in two transverse dimensions, with a PT-symmetric Scarf II potential.
name: scarf_2d
residual: I*u_t + u_xx + u_yy + abs(u)**2*u + V*u
coefficients: {V0: 1.0, W0: 0.5}
definitions:
  c: 2 + W0**2/9
solution: sqrt(c - V0)*sech(x)*sech(y)*exp(I*(2*t + W0/3*(arctan(sinh(x)) + arctan(sinh(y)))))
potential: c*(sech(x)**2 + sech(y)**2) + (V0 - c)*sech(x)**2*sech(y)**2 + I*W0*(sech(x)*tanh(x) + sech(y)*tanh(y))
solution_symmetry: pt
domain: {x: [-1, 1], y: [-1, 1], t: [0, 1]}
grid: {x: 21, y: 21, t: 13}
noise_kind: relative_sign
