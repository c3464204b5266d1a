# A plain PINN: sampled collocation points, a weighted loss and recipe.stages.
name: standard
