"""scimba's JAX branch: energy natural gradient with an Armijo search and adaptive damping."""

import itertools

import jax
import jax.numpy as jnp
from scimba_jax.domains.meshless_domains.domains_2d import Square2D
from scimba_jax.nonlinear_approximation.approximation_spaces.approximation_spaces import ApproximationSpace
from scimba_jax.nonlinear_approximation.model_class.funcparam_vectorial import ParamVecFunction
from scimba_jax.nonlinear_approximation.networks.mlp import MLP
from scimba_jax.nonlinear_approximation.numerical_solvers.projectors import Projector
from scimba_jax.physical_models.abstract_physical_model import AbstractPhysicalModel
from scimba_jax.physical_models.abstract_residuals import InteriorResidual
from scimba_jax.physical_models.data_residuals import CollocDataResidual
from scimba_jax.utils.scimba_pytree import strip_weak_types

from benchmarks.peers import jax_shared

OPTIMIZER_OPTIONS = {"optimizer": "ENG", "linesearch": "armijo", "adaptive_matrix_regularization": True}


def train_networks(task, monitor):
    def evaluate_field(space, point):
        return task.evaluate_field(space.models[0], point, jnp)

    def compute_residual(space, point):
        return jax_shared.compute_residual(task, space.models, point)

    class Schrodinger(InteriorResidual):
        def construct_residual(self, u, *_):
            return ParamVecFunction(2, u.dims, compute_residual, u.f_type)

    class FieldValues(CollocDataResidual):
        def construct_residual(self, u, *_):
            return ParamVecFunction(2, u.dims, evaluate_field, u.f_type)

    jax_shared.monitor_compilation(monitor)
    _, *keys = jax.random.split(jax.random.PRNGKey(task.seed), 1 + len(task.layer_sizes))
    nets = [MLP(n[0], n[-1], n[1:-1], key=k) for n, k in zip(task.layer_sizes, keys, strict=True)]
    space = ApproximationSpace({"x": 2}, [(nets[0], "vec", 2), *((net, "scalar", None) for net in nets[1:])], "x")
    domain = Square2D(task.bounds.T.tolist(), is_main_domain=True)
    model = AbstractPhysicalModel(domain)
    model.physical_residuals["interior"] = Schrodinger(domain, 2, "x")
    for name, samples in task.samples.items():
        model.add_data_residual(name, FieldValues(2, "x", samples[:2]))
    weights = {"interior": [1.0] * 2} | {name: [samples.weight] * 2 for name, samples in task.samples.items()}
    projector = Projector(model, space, None, weights=weights, **OPTIMIZER_OPTIONS, **task.optimizer_options)

    # The points are an argument instead of a sampler's constants, so all time windows share one compilation.
    advance = jax.jit(lambda space, optimizer, points: optimizer.update(space, points))
    # A weakly typed number comes back from the first step strongly typed, and the step would be compiled twice.
    space, optimizer = strip_weak_types((space, projector.optimizer))
    for step in itertools.count(1):
        points = {"interior": (task.collocation,)} | {name: s[:2] for name, s in task.samples.items()}
        losses, space, optimizer = jax.block_until_ready(advance(space, optimizer, points))
        networks = jax_shared.convert_to_numpy(space.models)
        if monitor.record_step(step, task.create_estimate(networks)):
            return
        if task.update_points(networks, float(losses["total"])):
            optimizer = optimizer.reset_matrix_regularization()
