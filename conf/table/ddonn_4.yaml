title: DdONN-PINNs Table 4, loss weights
overrides: [equation=rogue_wave_published, model=ddonn, noise=5pct, seed=42]
settings: true
columns: [core_weight, edge_weight, smooth_weight, gradient_weight, scale_weight]
