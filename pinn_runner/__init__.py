"""Recover the potential of a nonlinear Schrödinger equation, or a wavefield, from noisy samples."""

import os

__version__ = "0.1.0"

# torch's threads spin for milliseconds while they wait for each other, which on a busy machine keeps out the very
# thread that they wait for. A short spin still bridges the gaps between operations. OpenMP reads this as torch loads.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
