# For task=forward: a soliton of the Yajima–Oikawa system, in which a short wave u drives a real long wave v.
name: yajima_oikawa
residual:
  u: I*u_t + u_xx + v*u
  v: v_t + 2*re(conj(u)*u_x)
real_fields: [v]
coefficients: {speed: 1.0}
solution:
  u: sqrt(2*speed)*sech(x - speed*t)*exp(I*(speed*x/2 + (1 - speed**2/4)*t))
  v: 2*sech(x - speed*t)**2
domain: {x: [-10, 10], t: [0, 2]}
