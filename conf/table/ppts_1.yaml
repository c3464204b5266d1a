title: PPTS-PINNs Table 1, sizes on clean data
settings: true
overrides: [model=ppts]
rows:
  equation: [cqnlse, log_nlse]
columns: [hidden_layers, u_width, v_width, pde_points, boundary_points, initial_points, data_points]
