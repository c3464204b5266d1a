"""Code that the scimba and jinns trials share."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg  # noqa: F401  (JAX takes its LAPACK from here, and would load it in the timed section)
from threadpoolctl import threadpool_limits

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_compilation_cache", False)
jax.devices()  # starting the backend belongs with the imports
threadpool_limits(1, "blas")  # idle BLAS threads spin against XLA's, which can make a step ten times slower


def monitor_compilation(monitor):
    """JAX emits an event for each tracing, lowering and XLA compilation."""

    def record_event(event, start, end, **_):
        if event.startswith("/jax/core/compile/"):
            monitor.record_compilation(start, end)

    jax.monitoring.register_event_time_span_listener(record_event)


def compute_residual(task, networks, point):
    """Forward mode is faster with so few inputs."""

    def evaluate_field(position):
        return task.evaluate_field(networks[0], position, jnp)

    def differentiate(function, axis):
        return lambda position: jax.jvp(function, (position,), (jnp.eye(2)[axis],))[1]

    u_t, u_xx = differentiate(evaluate_field, 1), differentiate(differentiate(evaluate_field, 0), 0)
    return jnp.stack(task.compute_residual(networks, point, evaluate_field(point), u_t(point), u_xx(point)))


def convert_to_numpy(networks):
    """Scoring then compiles nothing, and a callback does not call back into JAX, which can deadlock."""

    def evaluate_network(network, inputs):
        for index, layer in enumerate(network.layers):
            inputs = np.tanh(inputs) if index else inputs
            inputs = inputs @ np.asarray(layer.weight).T + np.asarray(layer.bias)
        return inputs

    return [partial(evaluate_network, network) for network in networks]
