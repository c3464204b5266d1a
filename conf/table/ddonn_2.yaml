title: DdONN-PINNs Table 2, model settings
overrides: [equation=rogue_wave_published, model=ddonn, noise=5pct, seed=42]
settings: true
columns: [grid_x, grid_y, x_max, y_max, width, sine_layers,
          diffraction_layers, first_distance, last_distance, kernel_size]
