title: DdONN-PINNs Table 3, physical settings
overrides: [equation=rogue_wave_published, model=ddonn, noise=5pct, seed=42]
settings: true
columns: [initial_wavelength, core_x_max, core_y_max, noise_level, dx]
