_target_: pinn_runner.baselines.samplers.Sobol
