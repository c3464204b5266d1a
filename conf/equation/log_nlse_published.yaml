# log_nlse with the paper's misprinted mu, as in the authors' data files. Their field solves the equation with
# Re V lower by 7.3e-4, but their boundary values of V and their errors use the unshifted V.
defaults: [log_nlse, _self_]
name: log_nlse_published
definitions:
  mu: 2*omega + W0**2/(16*omega)
edge_potential: V0*x**2 + I*W0*x
