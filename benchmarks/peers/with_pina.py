"""PINA: L-BFGS from the start, or Adam for a user's module. Its loggers, checkpoints and progress bar are off."""

import logging
import sys
import warnings

import torch
from lightning.pytorch.callbacks import Callback

from benchmarks.peers.torch_shared import LBFGS_STEPS, Field, configure_torch

# PINA imports torch_geometric 2.8.1, which calls this function that torch 2.16 has removed. No graph is used here.
if not hasattr(torch.jit, "script"):
    torch.jit.script = lambda definition: definition

from pina import Condition, LabelTensor, Trainer  # noqa: E402
from pina.domain import CartesianDomain  # noqa: E402
from pina.equation import Equation  # noqa: E402
from pina.optim import TorchOptimizer  # noqa: E402
from pina.problem import SpatialProblem  # noqa: E402
from pina.solver import PhysicsInformedSingleModelSolver  # noqa: E402
from pina.weighting import ScalarWeighting  # noqa: E402

logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", module="lightning")


class PlainField(Field):
    """Without labels, which would cost a Python call for each operation."""

    def forward(self, points):
        return super().forward(points.tensor)


def train_networks(task, monitor):
    def convert_to_tensor(values, labels):
        return LabelTensor(torch.as_tensor(values, dtype=torch.get_default_dtype()), labels)

    def compute_residual(points, u):
        with torch._C.DisableTorchFunctionSubclass():
            return field.compute_residual(points, u)

    weights, axes, parts = configure_torch(task), ["x", "t"], ["re", "im"]
    field = PlainField(task)

    class Schrodinger(SpatialProblem):
        output_variables = parts
        spatial_domain = CartesianDomain(dict(zip(axes, task.bounds.T.tolist(), strict=True)))
        input_variables = axes  # it would sort them
        conditions = {
            "pde": Condition(input=convert_to_tensor(task.collocation, axes), equation=Equation(compute_residual))
        } | {
            name: Condition(input=convert_to_tensor(s.points, axes), target=convert_to_tensor(s.values, parts))
            for name, s in task.samples.items()
        }

    class MonitorCallback(Callback):
        def on_train_epoch_end(self, trainer, _):
            step = trainer.global_step * (1 if task.module_class else LBFGS_STEPS)
            trainer.should_stop = monitor.record_step(step, field.create_estimate())

    optimizer = TorchOptimizer(torch.optim.Adam, lr=1e-3)
    if not task.module_class:
        options = {"max_iter": LBFGS_STEPS, "max_eval": 25 * LBFGS_STEPS, "tolerance_grad": 0, "tolerance_change": 0}
        optimizer = TorchOptimizer(
            torch.optim.LBFGS, line_search_fn="strong_wolfe", **options, **task.optimizer_options
        )
    Trainer(
        PhysicsInformedSingleModelSolver(Schrodinger(), field, optimizer, weighting=ScalarWeighting(weights)),
        shuffle=False,
        accelerator="cpu",
        precision="32-true" if task.module_class else "64-true",
        max_epochs=sys.maxsize,
        callbacks=[MonitorCallback()],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).train()
