# Gated residual blocks that start as the identity (Wang, Li, Chen and Perdikaris, 2024).
name: pirate_net
