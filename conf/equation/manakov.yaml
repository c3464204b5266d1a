# For task=forward: a vector soliton of the Manakov system, with the polarization angle theta.
name: manakov
residual:
  u: I*u_t + u_xx + 2*(abs(u)**2 + abs(v)**2)*u
  v: I*v_t + v_xx + 2*(abs(u)**2 + abs(v)**2)*v
coefficients: {theta: 0.9, speed: 1.0}
definitions:
  soliton: sech(x - speed*t)*exp(I*(speed*x/2 + (1 - speed**2/4)*t))
solution: {u: cos(theta)*soliton, v: sin(theta)*soliton}
domain: {x: [-10, 10], t: [-2, 2]}
