"""`task=forward`: a network for each time window, trained on the equation and its conditions alone."""
