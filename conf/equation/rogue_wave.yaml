# The Peregrine solution of the focusing NLSE, with y as the evolution coordinate.
name: rogue_wave
residual: I*u_y + 0.5*u_xx + abs(u)**2*u
solution: (1 - 4*(1 + 2*I*y)/(1 + 4*x**2 + 4*y**2))*exp(I*y)
domain: {x: [-5, 5], y: [-3, 3]}
grid: {x: 64, y: 64}
core: {x: [-3, 3], y: [-1.5, 1.5]}
noise_scale: 1.0
default_model: siren
