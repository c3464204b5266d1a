title: PPTS-PINNs Table 5, cost with noise
rows:
  noise: [0.01, 0.05]
  equation: [cqnlse, log_nlse]
  model: [ppts, mpinn]
columns: [parameters_dense, parameters, epochs, seconds]
