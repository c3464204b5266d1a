"""Optimizers for any loss or least-squares problem, and the trainer that runs them in resumable stages."""
