"""States of random nonlinear traps: does the one that is found have the nodes of its guess, and is a miss reported?

python -m benchmarks.stationary_states FIRST_SEED COUNT [OVERRIDE ...]
"""

import sys
import tempfile
import time

import numpy as np

from pinn_runner import api

HERMITE_POLYNOMIALS = ("1", "X", "(2*X**2 - 1)", "(2*X**3 - 3*X)")


def draw_problem(seed: int) -> list[str]:
    """A displaced trap with a barrier. The guess has seed % 4 nodes, and neither the trap's center nor its width."""
    rng = np.random.default_rng(seed)
    curvature, width, power = np.exp(rng.uniform(np.log([0.2, 0.4, 0.3]), np.log([2, 3, 20])))
    potential = f"{curvature}*x**2 + {rng.uniform(-1, 1)}*x + {rng.uniform(0, 2)}*exp(-x**2)"
    guess = f"{HERMITE_POLYNOMIALS[seed % 4]}*exp(-X**2/2)".replace("X", f"(x/{width})")
    return [
        *("task=stationary", "equation=custom", "equation.unknown=[mu]", "equation.domain.x=[-14,14]"),
        f"equation.residual=-0.5*u_xx + ({potential})*u + {rng.choice([-1, 1, 1, 5])}*abs(u)**2*u - mu*u",
        f"equation.initial={guess}",
        f"equation.power={power}",
    ]


def count_nodes(u: np.ndarray) -> int:
    real = (u / u[abs(u).argmax()]).real
    return int(np.count_nonzero(np.diff(np.sign(real[abs(real) > 1e-3]))))


def main(first_seed: str, count: str, *overrides: str) -> None:
    rows = []
    for seed in range(int(first_seed), int(first_seed) + int(count)):
        with tempfile.TemporaryDirectory() as directory:
            start = time.process_time()
            run = api.run(*draw_problem(seed), "figures=false", *overrides, folder=directory, progress=False)
            is_found = bool(run.metrics["converged"]) and count_nodes(run.field["u"]) == seed % 4
            rows.append(
                (is_found, bool(run.info["warnings"]), run.metrics["error_estimate"], time.process_time() - start)
            )
            print(f"seed {seed}: mu {run.metrics['coefficient_mu']:.9f}, found {is_found}", *run.info["warnings"])
    found, warned, errors, seconds = map(np.array, zip(*rows, strict=True))
    print(f"{found.sum()} of {len(rows)} found, {(found & warned).sum()} of them with a warning")
    print(f"{(~found & ~warned).sum()} missed without a warning; median estimated error {np.median(errors):.1e}")
    print(f"CPU seconds: median {np.median(seconds):.1f}, maximum {seconds.max():.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
