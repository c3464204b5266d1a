"""The error of V against wall time, on the first paper's `cqnlse`."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.peers.benchmark import TARGET_ERROR, Benchmark
from benchmarks.peers.task import Samples, Task
from pinn_runner.numerics.grids import build_grid_points

COLLOCATION = {"x": 41, "t": 8}  # V needs many positions, but u varies slowly in time
V_WIDTH = 8


@dataclass(frozen=True)
class InverseSettings:
    width: int
    # For each noise level, the weight of the data and that of the initial and boundary values.
    weights: dict[str, tuple[float, float | None]]
    optimizer_options: dict


# The weights at 5 % noise are the best of 1e-4 to 1 for the data and of a few for the conditions, judged on seed 0
# against the truth, which favors the peer.
SETTINGS = {
    "scimba": InverseSettings(
        16,
        {"clean": (1e4, None), "5pct": (1e-2, 1e4)},
        {"matrix_regularization": 1e-3, "adaptive_matrix_regularization_decrease": 0.3},
    ),
    "jinns": InverseSettings(16, {"clean": (1e4, None), "5pct": (1e-3, 100.0)}, {"gram_reg": 1e-7}),
    "deepxde": InverseSettings(12, {"clean": (10.0, None), "5pct": (1e-2, 1.0)}, {}),
}


class InverseBenchmark(Benchmark):
    ours = ("ppts", "mpinn", "spectral")
    peers = tuple(SETTINGS)
    legend = """Medians over the seeds. A dash is a target that the median seed missed. Errors are the larger relative
ℓ2 of Re V and Im V; the best one is picked with the truth, and the last is where the trial ended: at `--stop`, at the
budget or, for ours, by itself."""
    error_label = "larger relative ℓ2 error of Re V and Im V"
    targets = {
        "the paper's accuracy": {"v_re": 3.3e-3, "v_im": 7.63e-3},  # PPTS-PINNs on the clean problem
        "1e-4": {"v_re": TARGET_ERROR, "v_im": TARGET_ERROR},
    }

    def __init__(self, noise):
        self.name, self.title = noise, {"clean": "Clean data", "5pct": "5 % noise"}[noise]
        # With noise the error may pass through a minimum, and stopping there would use the true V.
        self.has_target_error = noise == "clean"

    def get_overrides(self, model):
        return ["equation=cqnlse", f"model={model}", f"noise={self.name}"]

    def create_task(self, peer, seed):
        return InverseTask(self.build_case("ppts", seed), self.name, SETTINGS[peer])

    def create_scorer(self):
        from pinn_runner.runs.metrics import compute_errors

        case = self.build_case("ppts", 0)
        x = case.potential_grid["x"]
        truth = case.true_potential(x[:, None])

        def score_potential(estimate):
            values = estimate(x)
            errors = compute_errors("re", values.real, truth.real) | compute_errors("im", values.imag, truth.imag)
            return {"v_re": errors["re_rel_l2"], "v_im": errors["im_rel_l2"]}

        return score_potential

    def get_estimate(self, model):
        return partial(model.evaluate_function, "V")


class InverseTask(Task):
    def __init__(self, case, noise, settings):
        problem, config = case.problem, case.config
        data_weight, conditions_weight = settings.weights[noise]
        observations, conditions = problem.dataset, problem.conditions
        self.seed, self.bounds, self.optimizer_options = config.seed, problem.bounds, settings.optimizer_options
        self.layer_sizes = [(2, settings.width, settings.width, 2), (1, V_WIDTH, 1), (1, V_WIDTH, 1)]  # u, Re V, Im V
        self.collocation = build_grid_points(
            {axis: np.linspace(*problem.domain[axis], n) for axis, n in COLLOCATION.items()}
        )
        self.samples = {"data": _create_samples(observations.points, observations.values, data_weight)}
        # Clean observations already contain these values at their boundary, and a second term would only slow the peer.
        if config.noise.level:
            x, t = observations.grid.values()
            conditions_values = conditions.get_field_values(t, x)
            points = np.concatenate([k.points for k in conditions_values])
            values = np.concatenate([k.values for k in conditions_values])
            self.samples["conditions"] = _create_samples(points, values, conditions_weight)
        self._edge = complex(conditions.edge_potential[1])
        self._alpha, self._beta = (config.equation.coefficients[name] for name in ("alpha", "beta"))

    def compute_residual(self, networks, points, u, u_t, u_xx):
        """i u_t + u_xx + (α|u|² + β|u|⁴ + V) u."""
        real, imaginary = self._evaluate_potential(networks, points[..., 0])
        density = u[0] * u[0] + u[1] * u[1]
        real = real + density * (self._alpha + self._beta * density)
        return u_xx[0] - u_t[1] + real * u[0] - imaginary * u[1], u_xx[1] + u_t[0] + real * u[1] + imaginary * u[0]

    def create_estimate(self, networks):
        return lambda x: np.dot([1, 1j], self._evaluate_potential(networks, x))

    def _evaluate_potential(self, networks, x):
        """Re V even and Im V odd, with V(±1) built in."""
        real, imaginary = (network((x * x)[..., None])[..., 0] for network in networks[1:])
        return self._edge.real + (1 - x * x) * real, x * (self._edge.imag + (1 - x * x) * imaginary)


def _create_samples(points, values, weight):
    return Samples(points, np.column_stack([values.real, values.imag]), weight)
