title: DdONN-PINNs Table 1, training settings
overrides: [equation=rogue_wave_published, model=ddonn, noise=5pct, seed=42]
settings: true
columns: [epochs, lr, min_lr, weight_decay, warmup_epochs, ramp_epochs, seed]
