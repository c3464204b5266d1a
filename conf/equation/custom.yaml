# Your own equation: set equation.residual, and data.path or equation.initial.
name: custom
