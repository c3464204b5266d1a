title: PPTS-PINNs Table 4, sizes with noise
settings: true
overrides: [model=ppts]
rows:
  noise: [0.01, 0.05]
  equation: [cqnlse, log_nlse]
columns: [hidden_layers, u_width, v_width, pde_points, boundary_points, initial_points, data_points, gradient_points]
