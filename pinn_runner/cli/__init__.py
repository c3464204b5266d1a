"""The command line: the only layer that imports Hydra."""

from pinn_runner.cli.app import main

__all__ = ["main"]
