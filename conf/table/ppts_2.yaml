title: PPTS-PINNs Table 2, cost on clean data
rows:
  equation: [cqnlse, log_nlse]
  noise: [0]
  model: [ppts, mpinn]
columns: [parameters_dense, parameters, epochs, cpu_seconds, gpu_seconds]
