# A Peregrine wave along the direction theta: exact for the two-dimensional NLSE (DdONN-PINNs, eq. 2).
name: line_rogue_wave
residual: I*u_t + 0.5*(u_xx + u_yy) + abs(u)**2*u
coefficients: {theta: 0.5235987755982988}  # 30 degrees
definitions:
  s: x*cos(theta) + y*sin(theta)
solution: (1 - 4*(1 + 2*I*t)/(1 + 4*s**2 + 4*t**2))*exp(I*t)
domain: {x: [-5, 5], y: [-3, 3], t: [-1, 1]}
grid: {x: 64, y: 64, t: 17}
core: {x: [-3, 3], y: [-1.5, 1.5]}
noise_scale: 1.0
default_model: siren
