# A time-dependent potential that sustains Peregrine's wave in the defocusing equation (Wang and Yan, 2021).
name: defocusing_rogue_wave
residual: I*u_t + 0.5*u_xx - abs(u)**2*u - W*u
definitions:
  W: (4*(x**2 - t**2) - 1)/(x**2 + t**2 + 0.25)**2 - 2
solution: (1 - 4*(1 + 2*I*t)/(1 + 4*x**2 + 4*t**2))*exp(I*t)
domain: {x: [-3, 3], t: [-1.5, 1.5]}
