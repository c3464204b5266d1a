# A multilayer perceptron (Raissi, Perdikaris and Karniadakis, 2019).
name: mlp
