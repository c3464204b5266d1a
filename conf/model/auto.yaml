# Selects the model from the equation and the data; docs/choosing.md has the rule.
name: auto
