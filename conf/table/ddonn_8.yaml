title: DdONN-PINNs Table 8, ablation of loss terms
overrides:
  - equation=rogue_wave_published
  - model=ddonn
  - noise=5pct
  - seed=42
  # The published weights, set explicitly so that the fast recipe cannot disable the terms under study.
  - recipe.weights.pde=1
  - recipe.weights.gradient=0.1
  - recipe.weights.scale=0.2
rows:
  ablation:
    full: []
    no_gradient: [recipe.weights.gradient=0]
    no_scale: [recipe.weights.scale=0]
columns: [amplitude_mse, phase_mse, amplitude_mean_error, residual_mean, wavelength, cubic_term_mean]
