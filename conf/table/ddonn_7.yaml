title: DdONN-PINNs Table 7, schedules of α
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
  alpha:
    linear: [recipe.alpha=linear]
    gradient_norm: [recipe.alpha=gradient_norm]
    loss_ratio: [recipe.alpha=loss_ratio]
columns: [amplitude_mse, phase_mse, residual_mean, amplitude_mean_error, wavelength, cubic_term_mean]
headings: {loss_data: '$L_\mathrm{data}$', loss_pde: '$L_\mathrm{phys}$'}
figures:
  ddonn_figure_15:
    title: Schedules of α
    curves: [alpha, loss_data, loss_pde]
    bars: [amplitude_mse, phase_mse, residual_mean]
