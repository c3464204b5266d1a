"""`task=stationary`: a state of given power, its eigenvalue and its linear stability."""
