_target_: my_pinn.Focal
name: focal
