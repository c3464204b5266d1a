# nodd with ReLU for every sine.
defaults: [nodd, _self_]
name: relu_nodd
activation: relu
