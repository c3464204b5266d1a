"""jinns: natural gradient with a fixed ridge and backtracking."""

import itertools
import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import jinns
import numpy as np
import optax
from jax.experimental import io_callback
from jinns.validation import AbstractValidationModule

from benchmarks.peers import jax_shared

MAX_STEPS = 100_000  # never reached: the monitor ends the trial

warnings.filterwarnings("ignore", "Missing boundary condition")  # its values are given as observations


def train_networks(task, monitor):
    class Field(eqx.Module):
        """The natural gradient reaches only `nn_params`, so V's networks are here rather than in `eq_params`."""

        nets: list

        def __call__(self, point):
            return task.evaluate_field(self.nets[0], point, jnp)

    class Schrodinger(jinns.loss.PDEStatio):
        def equation(self, point, u, params):
            return jax_shared.compute_residual(task, eqx.combine(params.nn_params, u.static).nets, point)

    class MonitorCallback(AbstractValidationModule):
        """`solve` is one compiled loop, and this is its hook for monitoring and stopping."""

        call_every: int = eqx.field(kw_only=True, default=1)

        def __call__(self, params):
            is_finished = io_callback(record_step, jax.ShapeDtypeStruct((), bool), params.nn_params.nets)
            return self, is_finished, jnp.zeros(()), False

    steps = itertools.count(1)

    def record_step(nets):
        return np.bool_(monitor.record_step(next(steps), task.create_estimate(jax_shared.convert_to_numpy(nets))))

    jax_shared.monitor_compilation(monitor)
    key, *keys = jax.random.split(jax.random.PRNGKey(task.seed), 1 + len(task.layer_sizes))
    nets = [
        eqx.nn.MLP(n[0], n[-1], n[1], len(n) - 2, jnp.tanh, key=k) for n, k in zip(task.layer_sizes, keys, strict=True)
    ]
    u, nn_params = jinns.nn.PINN_MLP.create(eq_type="PDEStatio", eqx_network=Field(nets))
    params = jinns.parameters.Params(nn_params=nn_params, eq_params={})
    low, high = map(tuple, task.bounds.tolist())
    mesh = jinns.data.CubicMeshPDEStatio(key=key, n=len(task.collocation), dim=2, min_pts=low, max_pts=high)
    observations, weights = None, None
    if task.samples:
        points, values, weights = zip(*task.samples.values(), strict=True)
        observations = jinns.data.DataGeneratorObservations(key=key, observed_pinn_in=points, observed_values=values)
    jinns.solve(
        n_iter=MAX_STEPS,
        init_params=params,
        data=eqx.tree_at(lambda mesh: mesh.omega, mesh, task.collocation),  # its own grids are square
        obs_data=observations,
        loss=jinns.loss.LossPDEStatio(
            u=u,
            dynamic_loss=Schrodinger(),
            loss_weights=jinns.loss.LossWeightsPDEStatio(dyn_loss=1.0, observations=weights),
            obs_slice=(slice(2),) * len(task.samples) or None,
            params=params,
        ),
        optimizer=jinns.optimizers.vanilla_ngd(
            linesearch=optax.scale_by_backtracking_linesearch(15), **task.optimizer_options
        ),
        validation=MonitorCallback(),
        verbose=False,
    )
