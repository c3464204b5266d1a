import numpy as np
import torch

from pinn_runner.numerics.parameter_layout import ParameterLayout

LAYOUT = ParameterLayout({"g": 1, "empty block": 0, "W": 3, "frame phases": 2})


def test_blocks_are_consecutive_in_the_given_order():
    assert list(LAYOUT.values()) == [slice(0, 1), slice(1, 1), slice(1, 4), slice(4, 6)]
    assert (LAYOUT.size, ParameterLayout({}).size) == (6, 0)


def test_split_returns_views_along_the_last_axis():
    for vectors in (np.zeros((2, 6)), torch.zeros(2, 6)):
        LAYOUT.split(vectors)["W"] += 1
        assert vectors.tolist() == [[0, 1, 1, 1, 0, 0]] * 2


def test_indices_follow_the_requested_order():
    assert LAYOUT.get_indices(["frame phases", "empty block", "g"]).tolist() == [4, 5, 0]
    assert np.arange(6)[LAYOUT.get_indices([])].size == 0
