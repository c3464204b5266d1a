# The field of the DdONN-PINNs script. It does not solve the equation; it is here for the published tables.
defaults: [rogue_wave, _self_]
name: rogue_wave_published
solution: abs((1 - 4*(1 + 4*I*(x - y)))/(1 + 4*(x - y)**2 + 4*y**2))*exp(I*y)
