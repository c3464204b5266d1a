"""Grids, splines, Fourier series, Taylor jets, matrix products, compilation, CUDA graphs and threads."""
