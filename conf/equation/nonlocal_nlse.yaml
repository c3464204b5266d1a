# For task=forward: a breathing soliton of the nonlocal NLSE of Ablowitz and Musslimani.
# It is singular at x = 0 when t = pi/(a**2 - b**2).
name: nonlocal_nlse
residual: I*u_t + u_xx + u**2*conj(reflect(u))
coefficients: {a: 1.0, b: 0.5}
solution: sqrt(2)*(a + b)*exp(I*a**2*t - a*x)/(1 + exp(I*(a**2 - b**2)*t - (a + b)*x))
domain: {x: [-10, 10], t: [0, 2]}
