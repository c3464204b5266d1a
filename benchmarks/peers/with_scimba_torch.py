"""scimba's torch branch, which takes a user's module: its projector's own loop with Adam."""

import itertools
import sys

import torch
from scimba_torch.approximation_space.abstract_space import AbstractApproxSpace
from scimba_torch.numerical_solvers.abstract_projector import AbstractNonlinearProjector
from scimba_torch.optimizers.losses import GenericLosses

from benchmarks.peers.monitor import TrialFinished
from benchmarks.peers.torch_shared import Field, configure_torch

torch.set_default_device(None)  # its import sets one, which costs a Python call for each operation


class Space(Field):
    """The part of an approximation space that the loop calls."""

    update_best_approx = AbstractApproxSpace.update_best_approx

    def __init__(self, task):
        super().__init__(task)
        self.best_approx = {}


def train_networks(task, monitor):
    class Projector(AbstractNonlinearProjector):
        assembly = None  # abstract, but only linear steps call it

        def get_dof(self, **_):
            return list(space.parameters())

        def sample_all_vars(self, **_):
            """The loop has no callback, but calls this before each epoch."""
            if (step := next(steps)) and monitor.record_step(step, space.create_estimate()):
                raise TrialFinished

        def assembly_post_sampling(self, *_, **__):
            inputs = collocation.detach().requires_grad_()
            return (space.compute_residual(inputs, space(inputs)), *map(space, points)), targets

    weights, steps = configure_torch(task), itertools.count()
    space, collocation = Space(task), torch.tensor(task.collocation, dtype=torch.float32)
    points = [torch.tensor(samples.points, dtype=torch.float32) for samples in task.samples.values()]
    targets = (
        torch.zeros_like(collocation),
        *(torch.tensor(s.values, dtype=torch.float32) for s in task.samples.values()),
    )
    losses = GenericLosses([(name, torch.nn.MSELoss(), weight) for name, weight in weights.items()])
    Projector(space, None, losses=losses, optimizers="adam").solve(epochs=sys.maxsize, silent=True)
