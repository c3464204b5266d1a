"""Networks and splines: parametric functions whose derivatives can be evaluated at any point."""
