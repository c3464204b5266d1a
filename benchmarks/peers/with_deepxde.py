"""DeepXDE on torch: L-BFGS from the start, or Adam for a user's module."""

import os
import sys

from benchmarks.peers.torch_shared import LBFGS_STEPS, Field, configure_torch

os.environ["DDE_BACKEND"] = "pytorch"
os.environ["CUDA_VISIBLE_DEVICES"] = ""
import deepxde as dde  # noqa: E402  (it reads the environment on import)


def train_networks(task, monitor):
    class MonitorCallback(dde.callbacks.Callback):
        def on_epoch_end(self):
            self.model.stop_training = monitor.record_step(self.model.train_state.step, field.create_estimate())

    def compute_residual(points, u):
        return field.compute_residual(points, u)

    dde.config.set_default_float("float32" if task.module_class else "float64")
    weights = configure_torch(task)
    field = Field(task)
    field.regularizer = None  # all that DeepXDE reads of its own networks' base class
    dde.optimizers.set_LBFGS_options(
        gtol=0, maxiter=sys.maxsize, maxcor=task.optimizer_options.get("history_size", 100)
    )
    dde.optimizers.LBFGS_options.update(iter_per_step=LBFGS_STEPS, fun_per_step=25 * LBFGS_STEPS)
    observed = [dde.icbc.PointSetBC(s.points, s.values, component=[0, 1]) for s in task.samples.values()]
    data = dde.data.PDE(dde.geometry.Rectangle(*task.bounds), compute_residual, observed, anchors=task.collocation)
    model = dde.Model(data, field)
    optimizer = {"optimizer": "adam", "lr": 1e-3} if task.module_class else {"optimizer": "L-BFGS"}
    model.compile(**optimizer, loss_weights=list(weights.values()), verbose=0)
    model.train(sys.maxsize, display_every=sys.maxsize, callbacks=[MonitorCallback()], verbose=0)
