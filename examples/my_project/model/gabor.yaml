name: gabor
network: {_target_: my_pinn.GaborNet, width: 24}
