# The rogue wave of Peregrine (1983), on the domain of Pu and Chen's Lax-pair networks.
name: peregrine
residual: I*u_t + 0.5*u_xx + abs(u)**2*u
solution: (1 - 4*(1 + 2*I*t)/(1 + 4*x**2 + 4*t**2))*exp(I*t)
domain: {x: [-3, 3], t: [-1.5, 1.5]}
