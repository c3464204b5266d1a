title: DdONN-PINNs Table 9, cost against resolution
overrides: [equation=rogue_wave_published, model=ddonn, noise=5pct, seed=42]
rows:
  grid:
    64: [equation.grid.x=64, equation.grid.y=64]
    128: [equation.grid.x=128, equation.grid.y=128]
columns: [minutes, seconds_per_epoch, time_ratio]
derived: [growth]
figures:
  ddonn_figure_16a: {title: Cost against resolution, bars: [minutes, seconds_per_epoch]}
