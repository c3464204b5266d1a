"""The time to a relative ℓ2 error of 1e-4 in u, on two forward problems."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.stats import qmc

from benchmarks.peers.benchmark import TARGET_ERROR, Benchmark
from benchmarks.peers.solutions import SOLUTIONS, compute_nls_residual
from benchmarks.peers.task import Samples, Task
from pinn_runner.numerics.grids import build_grid_points

SCORING_GRID = {"x": 301, "t": 41}
INITIAL_POINT_COUNT = 100  # at the start of each time window, if there are several
INITIAL_WEIGHT = 30.0


@dataclass(frozen=True)
class ForwardSettings:
    hidden_sizes: tuple[int, ...]
    point_count: int  # of the equation, in each time window
    optimizer_options: dict = field(default_factory=dict)
    time_scale: float = 1.0  # multiplies the network's input t
    stretching: float = 1.0  # a in x ∝ sinh(a ξ) for a uniform ξ, which concentrates the points on the solitons
    envelope_rate: float = 0.0  # a in the periodic problem's b(x) = sech(a x), which spares the network the tails
    # Only scimba has time marching, and only its trial calls `update_points`.
    window_count: int = 1
    window_loss: float = 0.0  # at which training moves to the next window
    max_window_steps: int = 250


_SCIMBA_OPTIONS = {
    "matrix_regularization": 1e-3,
    "adaptive_matrix_regularization_decrease": 0.3,
    # After a short search has failed the damping rises, as in Levenberg–Marquardt.
    "adaptive_matrix_regularization_increase": 4.0,
    "nb_max_steps": 3,
}
_TWO_SOLITON = partial(ForwardSettings, time_scale=2.0, stretching=4.5, envelope_rate=0.9)
_PEREGRINE = partial(ForwardSettings, stretching=1.5)
# Tuned against the truth, which favors the peers. docs/speed.md lists what else was tried.
SETTINGS = {
    "two_soliton": {
        "scimba": _TWO_SOLITON((16,) * 3, 400, _SCIMBA_OPTIONS, window_count=8, window_loss=3.5e-8),
        "jinns": _TWO_SOLITON((20,) * 4, 1200, {"gram_reg": 5e-8}),
        **dict.fromkeys(("deepxde", "pina"), _TWO_SOLITON((24,) * 4, 600)),
    },
    "peregrine": {
        "scimba": _PEREGRINE((18,) * 3, 600, _SCIMBA_OPTIONS),
        "jinns": _PEREGRINE((16,) * 3, 700, {"gram_reg": 1e-7}),
        **dict.fromkeys(("deepxde", "pina"), _PEREGRINE((24,) * 4, 400)),
    },
}


class ForwardBenchmark(Benchmark):
    ours = ("mlp",)
    peers = ("scimba", "jinns", "deepxde", "pina")
    legend = """Medians over the seeds. A dash is a target that the median seed missed. Errors are the relative ℓ2 of u
over the whole domain. A peer's trial ends at `--stop` or at the budget. Ours is scored once, when it ends by itself."""
    error_label = "relative ℓ2 error of u"
    targets = {"1e-4": {"u": TARGET_ERROR}}
    is_monitored = False  # it covers the domain only in its last time window

    def __init__(self, equation):
        self.name, self.title = equation, SOLUTIONS[equation].title

    def get_overrides(self, model):
        return ["task=forward", f"equation={self.name}", f"model={model}", f"recipe.tolerance={TARGET_ERROR}"]

    def create_task(self, peer, seed):
        return ForwardTask(SOLUTIONS[self.name], SETTINGS[self.name][peer], seed)

    def create_scorer(self):
        solution = SOLUTIONS[self.name]
        spans = zip(SCORING_GRID.items(), solution.bounds.T, strict=True)
        points = build_grid_points({axis: np.linspace(*span, count) for (axis, count), span in spans})
        truth = solution.evaluate(*points.T, np) @ [1, 1j]
        return lambda estimate: {"u": float(np.linalg.norm(estimate(points) - truth) / np.linalg.norm(truth))}


class ForwardTask(Task):
    """u = g(x, t) + b(x) (t - t₀) N(x, t), where N is the network, so the conditions are exact.

    g has the initial and boundary values, and b vanishes on a Dirichlet boundary. On a periodic domain N takes the
    sine and cosine of x. With several time windows, each one's initial values are a loss term, as in scimba's
    `MultiTimeProjector`.
    """

    def __init__(self, solution, settings, seed):
        self.seed, self.bounds, self.optimizer_options = seed, solution.bounds, settings.optimizer_options
        self.layer_sizes = [(3 if solution.is_periodic else 2, *settings.hidden_sizes, 2)]
        self._solution, self._settings = solution, settings
        self._half_length, (self._start, self._end) = float(self.bounds[1, 0]), self.bounds[:, 1].tolist()
        self._window_edges = np.linspace(self._start, self._end, settings.window_count + 1)
        self._finished_networks = []  # one for each earlier window
        self._window_steps = 0
        self._sequence = qmc.Halton(2, rng=seed)
        self._sample_collocation()
        self.samples = {}
        if settings.window_count > 1:
            self._set_initial_values(lambda points: solution.evaluate_initial(points[:, 0], np))

    def evaluate_field(self, network, points, xp):
        x, t = points[..., 0], points[..., 1]
        solution, length = self._solution, self._half_length
        known, factor = solution.evaluate_initial(x, xp), t - self._start
        if solution.is_periodic:
            wavenumber, factor = np.pi / length, factor / xp.cosh(self._settings.envelope_rate * x)
            features = [xp.sin(wavenumber * x) / wavenumber, (xp.cos(wavenumber * x) - 1) / wavenumber]
        else:
            # Both edges have the same values, so their change over time is added at every x.
            corner = xp.asarray(solution.evaluate_initial(np.array(length), np))
            known = known + solution.evaluate(length, t, xp) - corner
            features, factor = [x], factor * (1 - (x / length) ** 2)
        features.append(self._settings.time_scale * (t - (self._start + self._end) / 2))
        return known + factor[..., None] * network(xp.stack(features, -1))

    def compute_residual(self, networks, points, u, u_t, u_xx):
        return compute_nls_residual(u, u_t, u_xx)

    def create_estimate(self, networks):
        def evaluate_estimate(points):
            values, windows = np.empty(len(points), complex), [*self._finished_networks, networks[0]]
            indices = np.searchsorted(self._window_edges[1 : len(windows)], points[:, 1])
            for index, network in enumerate(windows):
                values[indices == index] = self.evaluate_field(network, points[indices == index], np) @ [1, 1j]
            return values

        return evaluate_estimate

    def update_points(self, networks, loss):
        settings = self._settings
        self._window_steps += 1
        is_converged = loss <= settings.window_loss or self._window_steps >= settings.max_window_steps
        is_new_window = is_converged and len(self._finished_networks) + 1 < settings.window_count
        if is_new_window:
            self._finished_networks.append(networks[0])
            self._window_steps = 0
            self._set_initial_values(lambda points: self.evaluate_field(networks[0], points, np))
        self._sample_collocation()
        return is_new_window

    @property
    def _time_span(self):
        """Of the first unfinished window."""
        return self._window_edges[len(self._finished_networks) :][:2]

    def _sample_collocation(self):
        positions, times = self._sequence.random(self._settings.point_count).T
        self.collocation = np.column_stack([self._stretch(positions), np.interp(times, (0, 1), self._time_span)])

    def _set_initial_values(self, evaluate_values):
        x = self._stretch(np.linspace(0, 1, INITIAL_POINT_COUNT))
        points = build_grid_points({"x": x, "t": self._time_span[:1]})
        self.samples = {"initial": Samples(points, evaluate_values(points), INITIAL_WEIGHT)}

    def _stretch(self, fractions):
        """From [0, 1] to x."""
        stretching = self._settings.stretching
        return self._half_length * np.sinh(stretching * (2 * fractions - 1)) / np.sinh(stretching)
