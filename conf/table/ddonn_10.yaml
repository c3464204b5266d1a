title: DdONN-PINNs Table 10, errors against resolution
overrides: [equation=rogue_wave_published, model=ddonn, noise=5pct, seed=42]
rows:
  grid:
    64: [equation.grid.x=64, equation.grid.y=64]
    128: [equation.grid.x=128, equation.grid.y=128]
columns: [amplitude_mse, phase_mse, residual_mean, cubic_term_mean]
derived: [growth]
figures:
  ddonn_figure_16b: {title: Errors against resolution, bars: [amplitude_mse, phase_mse, residual_mean]}
