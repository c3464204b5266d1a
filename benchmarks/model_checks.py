"""Whether a wrong equation gets a warning, and whether coefficients beside V are calibrated, on random problems.

python -m benchmarks.model_checks equations|coefficients [FIRST:LAST]
"""

import contextlib
import sys
import tempfile

import numpy as np

from benchmarks.common import build_config, print_header, print_row, run_case
from benchmarks.problems import RESIDUAL
from benchmarks.random_problems import MIN_COVERAGE, build_random_problem
from pinn_runner import api
from pinn_runner.inference.nodal_function import REFERENCE_AMPLITUDE
from pinn_runner.runs.case import build_case

# The term that the true equation has beyond the stated one, with a random size ε, and the remedies that are true of it.
MISSING_TERMS = {
    "dispersion": ("0.07*{}*u_xx", ["A dispersion"]),
    "no Kerr term": ("-abs(u)**2*u", ["*abs(u)**2*u"]),
    "quintic": ("0.4*{}*abs(u)**4*u", ["abs(u)**4*u"]),
    "third order": ("0.04*{}*I*u_xxx", ["u_xxx"]),
    "two-photon loss": ("0.15*abs({})*I*abs(u)**2*u", ["I*abs(u)**2*u"]),
    "saturation": ("-abs(u)**4*u/(1/abs({}) + abs(u)**2)", ["abs(u)**4*u", "*abs(u)**2*u"]),
    "oscillating V": ("0.4*{}*sin(4*t)*V*u", []),
    "self-steepening": ("0.15*{}*I*(2*abs(u)**2*u_x + u**2*conj(u_x))", []),
}
THIRD_ORDER = " + I*b*(u_xxx + 6*abs(u)**2*u_x)"


def fit_wrong_equation(suite, seed):
    """Return the missing term's name, the coverage of V's intervals, the run's warnings and its time."""
    rng, name = np.random.default_rng([seed, 1]), list(MISSING_TERMS)[seed % len(MISSING_TERMS)]
    term = MISSING_TERMS[name][0].format(f"({rng.uniform(0.5, 1.5) * rng.choice([-1, 1]):.3f})")
    overrides = [*build_random_problem(suite, seed), f"equation.residual={RESIDUAL} + {term}", "noise=0.01"]
    case = build_case(build_config(*overrides))
    dataset, is_real = case.problem.dataset, suite == "intensity"
    data = {**dataset.grid, "intensity" if is_real else "u": dataset.to_grid_array()}
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(None):
        settings = {"figures": False, "equation": {"real_potential": is_real}}
        run = api.fit(data, residual=RESIDUAL, folder=directory, progress=False, **settings)
        columns, max_amplitude = run.potential, np.abs(run.field["u"]).max(1)
        warnings, seconds = run.info["warnings"], run.metrics["train_seconds"]
        rows = np.interp(columns["x"], run.grid["x"], max_amplitude) > REFERENCE_AMPLITUDE * max_amplitude.max()
    error = (columns["v_re"] + 1j * columns["v_im"] - case.true_potential(columns["x"][:, None]))[rows]
    z_scores = [(error.real - is_real * error.real.mean()) / columns["v_re_std"][rows]]
    z_scores += [] if is_real else [error.imag / columns["v_im_std"][rows]]
    return name, np.mean(np.abs(z_scores) < 1.96, 1).min(), warnings, seconds


def check_equations(seeds):
    print_header("data", "seed", "missing term", "covered %", "warned", "false remedy", "s", "warning")
    for suite in ("plain", "intensity"):
        rows = []
        for seed in seeds:
            name, coverage, warnings, seconds = fit_wrong_equation(suite, seed)
            text = " ".join(warnings)
            is_false = " fits" in text and not any(remedy in text for remedy in MISSING_TERMS[name][1])
            rows.append((coverage < MIN_COVERAGE, bool(warnings), is_false))
            print_row(suite, seed, name, 100 * coverage, bool(warnings), is_false, seconds, text)
        is_moved, has_warned, is_false = np.array(rows).T
        print(f"{suite}: {has_warned[is_moved].sum()} of the {is_moved.sum()} fits that moved V warned", end=", ")
        print(f"and {is_false.sum()} of all {len(rows)} named a false remedy")


def check_coefficients(seeds):
    """Complex V, the dispersion and the Kerr term are unknown, and on every fourth seed a third-order term."""
    print_header("seed", "z of a", "z of g", "z of b", "warned", "s")
    all_scores = []
    for seed in seeds:
        a, g, b = np.random.default_rng([seed, 2]).uniform([0.35, 0.5, -0.1], [0.7, 1.3, 0.1]).round(3)
        truths = {"a": a, "g": g} | ({"b": b} if seed % 4 == 3 else {})
        metrics = run_case(
            *build_random_problem("plain", seed),
            f"equation.residual=I*u_t + a*u_xx + g*abs(u)**2*u + V*u{THIRD_ORDER if 'b' in truths else ''}",
            "equation.domain.t=[0,1]",
            f"equation.unknown=[{','.join(truths)}]",
            *(f"equation.coefficients.{name}={value}" for name, value in truths.items()),
        )
        scores = [
            (metrics[f"coefficient_{n}"] - value) / metrics[f"coefficient_{n}_std"] for n, value in truths.items()
        ]
        print_row(seed, *scores, *[""] * (3 - len(scores)), " ".join(metrics["warnings"]), metrics["train_seconds"])
        all_scores += scores
    print(
        f"{len(all_scores)} z-scores: mean {np.mean(all_scores):.2f}, standard deviation {np.std(all_scores):.2f}",
        end="",
    )
    print(f", largest {np.abs(all_scores).max():.2f}")


def main(study, seeds="0:48"):
    {"equations": check_equations, "coefficients": check_coefficients}[study](range(*map(int, seeds.split(":"))))


if __name__ == "__main__":
    main(*sys.argv[1:])
