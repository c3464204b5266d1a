"""Priors, evidence, posteriors and checks of a fit, written once for every solver. The truth never enters."""
