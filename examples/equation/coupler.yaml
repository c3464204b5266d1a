# A beam that spreads over two unequal waveguides, whose index profile V(x, y) is to be found.
name: coupler
residual: I*u_z + 0.5*(u_xx + u_yy) + V*u
real_potential: true
potential: 2*exp(-(x + 1.2)**2 - y**2) + 1.2*exp(-(x - 1.2)**2 - (y - 0.5)**2)
initial: exp(-(x**2 + y**2)/5)
domain: {x: [-5, 5], y: [-4, 4], z: [0, 1]}
grid: {x: 30, y: 24, z: 6}
