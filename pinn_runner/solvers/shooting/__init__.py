"""`model=propagator`: multiple shooting, in which u solves the equation from an unknown initial condition."""
