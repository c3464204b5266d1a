# Sizes, collocation points, loss weights and stopping criteria are selected from the observations.
name: fast
