title: DdONN-PINNs Table 11, learned parameters against resolution
overrides: [equation=rogue_wave_published, model=ddonn, noise=5pct, seed=42]
rows:
  grid:
    64: [equation.grid.x=64, equation.grid.y=64]
    128: [equation.grid.x=128, equation.grid.y=128]
columns: [wavelength, center_phi, edge_phi]
