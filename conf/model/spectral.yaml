# Tensor-product B-splines of high degree, whose number is selected from the data.
name: spectral
