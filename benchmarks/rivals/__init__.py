"""The shooting solver against hand-written baselines: split steps, autodiff and L-BFGS, in JAX or torch.

A baseline is given the solver's grid, steps, basis, final priors and noise estimate. Each timer stops when the
error of V first falls below 1.2 times that of the maximum a posteriori estimate under those priors.
"""
