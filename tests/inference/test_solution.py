import numpy as np
import pytest

from pinn_runner.data.dataset import Dataset
from pinn_runner.inference.problem import Problem
from pinn_runner.inference.selection import validate_solution
from pinn_runner.inference.solution import (
    EPOCH_LIMIT_WARNING,
    USE_PROPAGATOR,
    Solution,
    build_fit_warnings,
    format_contradiction_warning,
)


def test_the_epoch_limit_takes_precedence_over_a_large_validation_error():
    assert build_fit_warnings({"held_out_rel_l2": 0.5}, 1) == []
    assert build_fit_warnings({"held_out_rel_l2": 0.9}, 0) == [EPOCH_LIMIT_WARNING]
    (warning,) = build_fit_warnings({"held_out_rel_l2": 0.9}, 1)
    assert "predicts almost nothing" in warning


@pytest.mark.parametrize("is_pt_symmetric", [False, True])
def test_a_contradiction_names_the_symmetry_only_if_it_was_assumed(is_pt_symmetric):
    warning = format_contradiction_warning(0.123, is_pt_symmetric)
    assert "12 %" in warning and ("PT symmetry" in warning) == is_pt_symmetric


def test_candidates_are_ranked_by_training_error_plus_optimism():
    dataset = Dataset.from_grid({"x": np.arange(10.0), "t": np.arange(10.0)}, np.full((10, 10), 2 + 0j))

    def create_candidate(error, optimism, warnings=()):
        solution = Solution(None, {}, warnings=list(warnings), predictions=dataset.values + error, optimism=optimism)
        return validate_solution("model", solution, Problem(dataset, dataset.domain, None))

    overfit, smooth = create_candidate(0.3, 0.16), create_candidate(0.4, 0.016)
    assert overfit.relative_error == pytest.approx(0.25) and smooth.effective_dof == pytest.approx(10)
    assert smooth.is_better_than(overfit) and not overfit.is_better_than(smooth)
    assert overfit.is_better_than(create_candidate(0.1, 0.0, [USE_PROPAGATOR]))
