"""PPTS-PINNs: V(x) from samples of u(x, t)."""
