"""The config schema, and access to it by dotted keys. Nothing here imports torch."""
