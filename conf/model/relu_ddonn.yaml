# ddonn with ReLU for every sine.
defaults: [ddonn, _self_]
name: relu_ddonn
activation: relu
