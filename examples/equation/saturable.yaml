# A beam in a photorefractive medium with an optical lattice. Add data.path=FILE to fit your own measurements.
name: saturable
residual: I*u_t + u_xx + V*u - g*u/(1 + s*abs(u)**2)
coefficients: {g: 2.0, s: 0.5}
potential: cos(x)**2 + 0.2*I*sin(2*x)
initial: 1.5*exp(-x**2/3)
domain: {x: [-6, 6], t: [0, 1]}
