"""Equations as data: formulas, named fields and unknown functions, and the residual kernels derived from them."""
