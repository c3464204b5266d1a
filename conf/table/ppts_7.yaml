title: PPTS-PINNs Table 7, final loss terms
overrides: [model=ppts]
rows:
  noise: [0, 0.01, 0.05]
  equation: [cqnlse, log_nlse]
columns: [loss_pde, loss_boundary, loss_initial, loss_data, loss_gradient, loss_total]
figures:
  ppts_figure_17: {title: Loss terms, each: loss}
