"""Each solver turns a `Problem` into a `Solution`."""
