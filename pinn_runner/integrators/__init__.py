"""The split-step integrator, its sensitivities, and simulation to a tolerance."""
