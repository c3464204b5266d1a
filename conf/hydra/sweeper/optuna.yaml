# The keys of Hydra's Optuna plugin, without the plugin. docs/sweeps.md describes them.
defaults:
  - sampler: tpe

_target_: pinn_runner.cli.search.Search
n_trials: 20
params: null
