# @package hydra
# The random suffix distinguishes commands that start in the same second.
run:
  dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_${uid:}
sweep:
  dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_${uid:}_sweep
  subdir: ${hydra.job.num}
