"""The time of one Adam epoch of a user's `torch.nn.Module` on `peregrine`, in float32."""

from pkgutil import resolve_name

import numpy as np

from benchmarks.peers.benchmark import Benchmark
from benchmarks.peers.solutions import SOLUTIONS, compute_nls_residual
from benchmarks.peers.task import Samples, Task
from pinn_runner.numerics.grids import build_grid_points

NETWORKS = {"tanh_mlp": "TanhMlp", "gated_fourier": "GatedFourierMlp", "normalized_resnet": "NormalizedResNet"}
TIME_POINT_COUNT = 32  # ours takes the number of collocation points as a product over the axes
CONDITION_POINT_COUNT = 64  # at the initial time, and on each edge
MAX_EPOCHS = 1_000_000  # never reached: the monitor ends the trial
_WARM_UP_FRACTION = 0.25  # of the epochs, which the mean leaves out


class EpochBenchmark(Benchmark):
    ours = ("eager", "compiled")
    has_timed_first_step = False
    peers = ("scimba", "deepxde", "pina")
    legend = "Medians over the seeds. The time of an epoch is the mean over the last three quarters of a trial."

    def __init__(self, network, point_count):
        self.name, self.title = f"{network}_{point_count}", f"`{network}`, {point_count} points"
        self._network, self._class_path = network, f"benchmarks.peers.networks.{NETWORKS[network]}"
        self._position_count = point_count // TIME_POINT_COUNT

    def get_overrides(self, model):
        return [
            *("task=forward", "equation=peregrine", "recipe=standard", "sampler=uniform"),
            *(f"model.name={self._network}", f"model.network._target_={self._class_path}"),
            *(f"recipe.points.pde.x={self._position_count}", f"recipe.points.pde.t={TIME_POINT_COUNT}"),
            *(f"recipe.points.{term}={CONDITION_POINT_COUNT}" for term in ("initial", "boundary")),
            *(
                "recipe.stages=[adam]",
                f"recipe.epochs={MAX_EPOCHS}",
                "recipe.precision=float32",
                f"recipe.compile={model == 'compiled'}",
            ),
        ]

    def create_task(self, peer, seed):
        return EpochTask(resolve_name(self._class_path), self._position_count * TIME_POINT_COUNT, seed)

    def create_scorer(self):
        return lambda estimate: {}

    def get_estimate(self, model):
        return None

    def get_peer_module(self, peer):
        return super().get_peer_module("scimba_torch" if peer == "scimba" else peer)

    def summarize_curve(self, curve):
        last = curve[-1]
        first = next(point for point in curve if point.step >= _WARM_UP_FRACTION * last.step)
        milliseconds = 1e3 * (last.seconds - first.seconds) / (last.step - first.step) if last != first else np.inf
        return {"ms per epoch": milliseconds, "s to the first epoch": curve[0].seconds}


class EpochTask(Task):
    """Uniform random points, with the initial and the boundary values as a loss term each."""

    def __init__(self, module_class, point_count, seed):
        solution, rng = SOLUTIONS["peregrine"], np.random.default_rng(seed)
        self.seed, self.bounds, self.module_class, self.optimizer_options = seed, solution.bounds, module_class, {}
        self.collocation = rng.uniform(*self.bounds, (point_count, 2))
        x, t = np.linspace(*self.bounds, CONDITION_POINT_COUNT).T
        grids = {"initial": {"x": x, "t": t[:1]}, "boundary": {"x": self.bounds[:, 0], "t": t}}
        points = {name: build_grid_points(grid) for name, grid in grids.items()}
        self.samples = {name: Samples(p, solution.evaluate(*p.T, np), 1.0) for name, p in points.items()}

    def evaluate_field(self, network, points, xp):
        """The domain is centered on the origin, and the module takes coordinates in [-1, 1]."""
        return network(points / points.new_tensor(self.bounds[1]))

    def compute_residual(self, networks, points, u, u_t, u_xx):
        return compute_nls_residual(u, u_t, u_xx)

    def create_estimate(self, networks):
        return None
