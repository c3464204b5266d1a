# An MLP on random Fourier features (Tancik et al., 2020; Wang, Wang and Perdikaris, 2021).
name: fourier_mlp
