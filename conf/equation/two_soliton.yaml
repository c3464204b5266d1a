# The second-order soliton (Satsuma and Yajima, 1974): `raissi` on a domain so wide that the closed form holds.
name: two_soliton
residual: I*u_t + 0.5*u_xx + abs(u)**2*u
solution: 4*exp(I*t/2)*(cosh(3*x) + 3*exp(4*I*t)*cosh(x))/(cosh(4*x) + 4*cosh(2*x) + 3*cos(4*t))
boundary: periodic
domain: {x: [-15, 15], t: [0, 1.5707963267948966]}
