# An oblique line soliton in two transverse dimensions.
name: line_soliton_2d
residual: I*u_t + 0.5*(u_xx + u_yy) + abs(u)**2*u
solution: sech(0.8*x + 0.6*y - 0.8*t)*exp(I*x)
domain: {x: [-5, 5], y: [-5, 5], t: [0, 2]}
