title: DdONN-PINNs Table 6, noise levels
overrides: [equation=rogue_wave_published, model=ddonn, seed=42]
rows:
  noise: [0.01, 0.05, 0.1]
columns: [amplitude_mse, phase_mse, residual_mean, residual_gradient_mean,
          amplitude_mean_error, center_phi, edge_phi, cubic_term_mean]
headings: {noise: $\sigma$}
derived: [sensitivity]
figures:
  ddonn_figure_14: {title: Noise levels, bars: [amplitude_mse, phase_mse, residual_mean, cubic_term_mean]}
