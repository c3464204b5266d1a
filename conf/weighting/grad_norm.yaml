_target_: pinn_runner.baselines.weightings.GradNorm
