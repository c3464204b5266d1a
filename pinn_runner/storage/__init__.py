"""Reading and writing run directories and checkpoints."""
