"""DdONN-PINNs: a complex field on a grid."""
