# Raissi, Perdikaris and Karniadakis (2019). The slope of the initial condition jumps at the boundary.
name: raissi
residual: I*u_t + 0.5*u_xx + abs(u)**2*u
initial: 2*sech(x)
boundary: periodic
domain: {x: [-5, 5], t: [0, 1.5707963267948966]}
