defaults:
  - schema  # every key and its type: pinn_runner/config/schema.py
  - equation: cqnlse
  - measurement: auto
  - model: auto
  - noise: clean
  - device: auto
  - recipe: fast
  - logger: none
  - sampler: null
  - weighting: null
  - _self_
  - override hydra/output: unique
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  job:
    name: pinn-runner
