# Detected from the data file; the field for generated observations.
name: auto
