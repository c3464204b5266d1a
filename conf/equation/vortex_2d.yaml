# For task=stationary: a vortex of charge 1 in a trapped condensate. With g = -1 it splits above a critical power.
name: vortex_2d
residual: -0.5*(u_xx + u_yy) + 0.5*(x**2 + y**2)*u + g*abs(u)**2*u - mu*u
unknown: [mu]
coefficients: {g: 1.0}
initial: (x + I*y)*exp(-(x**2 + y**2)/2)
power: 10.0
domain: {x: [-7, 7], y: [-7, 7]}
