# For task=stationary: Fourier collocation, solved by Levenberg–Marquardt on a grid that is refined to the tolerance.
name: pseudospectral
