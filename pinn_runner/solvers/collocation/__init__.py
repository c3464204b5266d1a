"""Physics-informed fits of networks and splines, with the equation imposed at collocation points."""
