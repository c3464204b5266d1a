"""The fit reaches the optimum, on the alias that the data favor, or says that it has not."""

from dataclasses import replace

import numpy as np
import pytest
from shooting_support import (
    KERR,
    PACKET,
    T,
    V,
    X,
    assert_recovered,
    assert_within_errors,
    fit_frames,
    get_instrument_note,
)
from support import build_problem

from pinn_runner.errors import SingularMatrixError, TrainingError
from pinn_runner.solvers.shooting import empirical_bayes, solve
from pinn_runner.solvers.shooting.discretization import BLUR_VARIANCE
from pinn_runner.solvers.shooting.messages import NOT_CONVERGED_WARNING

PERIOD = 2 * np.pi / (T[1] - T[0])  # of the aliases of Re V


def test_third_order_coefficient_beside_a_complex_potential(run):
    residual = f"equation.residual={KERR} + I*b*(u_xxx + 6*abs(u)**2*u_x)"
    soliton = "equation.potential=0.5*sech(x)**2", "equation.initial=sech(x - 1)", "equation.domain.t=[0,1]"
    fit = run(*PACKET, residual, *soliton, "equation.coefficients.b=0.1", "equation.unknown=[b]", "noise=0.01")
    assert_within_errors(fit, "coefficient_b", 0.1, 0.01)


def test_spline_that_the_first_refinement_missed_is_refined_at_the_final_fit(run, monkeypatch):
    soliton = *PACKET, "equation.initial=sech(x - 1)", "equation.domain.t=[0,1]", "equation.grid.t=30", "noise=0.005"
    first_node_counts = []

    def skip_refinement(fit, _):
        first_node_counts.append(fit.discretization.initial_nodes.size)
        return fit

    monkeypatch.setattr(solve, "refine_until_converged", skip_refinement)
    fit = run(*soliton)
    assert fit.info["chosen"]["first_frame_nodes"][0] > first_node_counts[0]
    assert_recovered(fit, 0.05)


def test_blur_that_depends_on_the_priors_gets_an_interval_that_covers_the_difference(run, monkeypatch):
    arguments, widen = [], solve.widen_posterior
    monkeypatch.setattr(solve, "widen_posterior", lambda *each: arguments.extend(each) or widen(*each))
    run(*PACKET, "noise.blur=0.3")
    fit, posterior = arguments
    index, biased_mean = fit.discretization.layout[BLUR_VARIANCE].start, posterior.mean.copy()
    biased_mean[index] -= 20 * posterior.std[index]
    assert widen(fit, posterior).std[index] < 3 * posterior.std[index]
    widened = widen(fit, replace(posterior, mean=biased_mean))
    assert widened.std[index] == pytest.approx(20 * posterior.std[index], rel=0.15)


@pytest.mark.parametrize(("offset", "is_uneven"), [(0.3, False), (-0.42, False), (0.8, True)])
def test_constant_in_re_v_is_the_alias_nearest_zero_unless_an_uneven_frame_tells(offset, is_uneven, tmp_path):
    fine = build_problem(*PACKET, f"equation.grid.t={3 * len(T) - 2}").dataset
    indices = 3 * np.arange(len(T)) + is_uneven * (np.arange(len(T)) == 5)
    t = fine.grid["t"][indices]
    fit = fit_frames(tmp_path, fine.to_grid_array()[:, indices] * np.exp(1j * offset * PERIOD * t), t=t)
    error = fit.potential["v_re"] - np.interp(fit.potential["x"], X, V.real)
    assert np.median(error) == pytest.approx(offset * PERIOD, abs=0.1)
    assert "phase" not in get_instrument_note(fit)


def test_fit_that_stays_far_from_the_optimum_warns(run, monkeypatch):
    monkeypatch.setattr(empirical_bayes, "PRIORS", replace(empirical_bayes.PRIORS, max_rounds=1))
    monkeypatch.setattr(empirical_bayes, "_measure_remaining_step", lambda *_: 3.0)
    assert run(*PACKET, "seed=1").info["warnings"] == [NOT_CONVERGED_WARNING]


@pytest.mark.parametrize("failure_count", [1, 2])
def test_singular_normal_matrix_gets_a_restart_and_then_a_diagnosis(run, monkeypatch, failure_count):
    failures, widen = [SingularMatrixError()] * failure_count, solve.widen_posterior

    def fail_or_widen(*arguments):
        if failures:
            raise failures.pop()
        return widen(*arguments)

    monkeypatch.setattr(solve, "widen_posterior", fail_or_widen)
    if failure_count == 1:
        assert_recovered(run(*PACKET), 0.05)
    else:
        with pytest.raises(TrainingError, match=r"diverged from both of its starts.*data\.crop"):
            run(*PACKET)
