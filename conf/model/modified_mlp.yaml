# An MLP whose layers gate two encodings of the input (Wang, Teng and Perdikaris, 2021).
name: modified_mlp
