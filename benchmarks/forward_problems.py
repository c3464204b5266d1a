"""Random forward problems under the default settings, scored against the split-step integrator."""

import argparse
import tempfile

import numpy as np

from pinn_runner import api
from pinn_runner.errors import RunnerError


def draw_problem(seed):
    """The overrides of a problem. Its data are smooth and meet its boundary condition."""
    rng = np.random.default_rng([seed, 7])

    def draw(low, high):
        return f"({rng.uniform(low, high):.2f})"

    boundary, half_width = ("periodic", "dirichlet", "neumann")[seed % 3], rng.choice([4.0, 6.0, 10.0])
    k = np.pi / half_width
    nonlinearity = rng.choice(["abs(u)**2", "abs(u)**2/(1 + abs(u)**2)", "(abs(u)**2 - 0.3*abs(u)**4)"])
    residual = f"I*u_t + {draw(0.3, 1)}*u_xx + {draw(-1.5, 1.5)}*{nonlinearity}*u + V*u"
    potential = f"{draw(-1, 1)}*cos({rng.integers(1, 4) * k}*x)*(1 + {draw(0, 0.5)}*sin(3*t)) + {draw(-0.1, 0.1)}*I"
    if boundary == "periodic":
        residual += f" + {draw(0, 0.05)}*I*u_xxx"
    if boundary == "dirichlet" or (boundary == "periodic" and seed % 2):
        widths = half_width / rng.uniform(6, 8, 2)
        initial = " + ".join(
            f"{draw(0.5, 1.5)}*exp(-((x - {center:.2f})/{width:.2f})**2 + {draw(-1, 1)}*I*x)"
            for center, width in zip(rng.uniform(-0.25, 0.25, 2) * half_width, widths, strict=True)
        )
    else:
        initial = f"1 + {draw(0.1, 0.5)}*cos({k}*x) + {draw(0.1, 0.4)}*I*cos({rng.integers(2, 5) * k}*x)"
    settings = {"residual": residual, "potential": potential, "initial": initial, "boundary": boundary}
    settings |= {"domain.x": f"[{-half_width},{half_width}]", "domain.t": f"[0,{rng.uniform(0.5, 1.5):.2f}]"}
    return ["task=forward", "equation=custom", *(f"equation.{key}={value}" for key, value in settings.items())]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.forward_problems", description=__doc__)
    parser.add_argument("seeds", help="FIRST:LAST")
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    for seed in range(*map(int, options.seeds.split(":"))):
        with tempfile.TemporaryDirectory() as directory:
            try:
                run = api.run(
                    *draw_problem(seed), "figures=false", *options.overrides, folder=directory, progress=False
                )
            except RunnerError as error:
                print(f"seed {seed}: {error}", flush=True)
                continue
            metrics, boundary = run.metrics, run.info["config"]["equation"]["boundary"]
            print(
                f"seed {seed}, {boundary}: error {metrics.get('u_rel_l2', np.nan):.1e}, "
                f"estimate {metrics['error_estimate']:.1e}, {metrics['train_seconds']:.0f} s, "
                f"{run.info['chosen']['time_windows']} windows, {len(run.info['warnings'])} warnings",
                flush=True,
            )


if __name__ == "__main__":
    main()
