# No equation: the field in data.path is reconstructed from its samples alone.
name: none
