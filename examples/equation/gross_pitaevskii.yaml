# A rubidium-87 condensate in a tilted trap with a barrier, in SI units: V comes out in joules.
name: gross_pitaevskii
residual: I*hbar*u_t + hbar**2/(2*m)*u_xx - V*u - g*abs(u)**2*u
coefficients: {hbar: 1.054571817e-34, m: 1.443e-25, g: 1.0e-39, omega: 600.0, a: 1.1e-6}
potential: m*omega**2*(x**2/2 + 0.2*a*x + a**2*exp(-(x/a)**2))
initial: 8000*exp(-(x/a - 1)**2/2)
domain: {x: [-5.0e-6, 5.0e-6], t: [0, 3.0e-3]}
