# For task=stationary: a soliton with fractional diffraction of Lévy index alpha. Its tails fall as |x|^(-1 - alpha).
name: fractional_soliton
residual: fourier(u, -abs(kx)**alpha) + abs(u)**2*u - mu*u
unknown: [mu]
coefficients: {alpha: 1.5}
initial: sech(x)
power: 3.0
domain: {x: [-40, 40]}
