"""The field's baseline networks, samplers and loss weightings. They use only the interfaces that a user's own get."""
