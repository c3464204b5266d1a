"""The baseline for both libraries: i u_t + ½∇²u + |u|²u + V u = 0 in single precision, batched over shots."""

import time

import numpy as np
from scipy.optimize import minimize

HISTORY_SIZE = 100  # of L-BFGS; not tuned, so another size may suit the baseline better


def build_loss(task, xp, scan, convert):
    """`xp` is the array library, `scan` has the signature of `jax.lax.scan`, and `convert` takes a NumPy array."""

    def to_single(array):
        return convert(array.astype(np.complex64 if np.iscomplexobj(array) else np.float32))

    arrays = {name: list(map(to_single, a)) if isinstance(a, list) else to_single(a) for name, a in task.arrays.items()}
    factors, half_drift = arrays["covariance_factors"], arrays["half_drift"]
    block_ends = np.cumsum([factor.shape[1] for factor in factors]).tolist()
    axis_count, node_count = len(task.initial_shape), int(np.prod(task.initial_shape))
    fft, ifft = (xp.fft.fft, xp.fft.ifft) if axis_count == 1 else (xp.fft.fft2, xp.fft.ifft2)

    def apply_basis(values, matrices):
        if axis_count == 1:
            return ((values + 0j)[..., None, :] @ matrices[0])[..., 0, :]
        return xp.swapaxes(matrices[0], -1, -2) @ ((values + 0j) @ matrices[1])

    def compute_loss(weights):
        blocks = [
            factor @ weights[end - factor.shape[1] : end] for factor, end in zip(factors, block_ends, strict=True)
        ]
        nodal = blocks[0] + 1j * blocks[1] if task.part_count == 2 else blocks[0]
        potential = task.potential_unit * apply_basis(nodal.reshape(task.potential_shape), arrays["potential_basis"])
        half_kick = xp.exp(task.step / 2 * (1j * potential - arrays["absorption"]))
        per_shot = xp.concatenate(blocks[task.part_count :]).reshape(task.shot_count, -1)
        first, second = (
            per_shot[:, n * node_count : (n + 1) * node_count].reshape(-1, *task.initial_shape) for n in (0, 1)
        )
        if task.has_phase:
            initial = apply_basis(first + 1j * second, arrays["envelope_basis"])
        else:
            phase = apply_basis(second, arrays["phase_basis"])
            initial = apply_basis(first, arrays["envelope_basis"]) * xp.exp(1j * phase)
        sources = per_shot[:, 2 * node_count :].reshape(task.shot_count, 2, 2, arrays["source_design"].shape[-1])
        sources = task.step * (sources[:, :, 0] + 1j * sources[:, :, 1])

        def advance_step(modes, design):
            u = ifft(modes * half_drift) * half_kick
            u = u * xp.exp(1j * task.step * task.kerr_coefficient * (u.real**2 + u.imag**2))
            if len(design):
                u = u + (sources @ design) @ arrays["source_shapes"]
            return fft(u * half_kick) * half_drift, None

        def advance_frame(modes, designs):
            modes = scan(advance_step, modes, designs)[0]
            return modes, modes

        modes = xp.concatenate([fft(initial)[None], scan(advance_frame, fft(initial), arrays["source_design"])[1]])
        u = apply_basis(modes, arrays["synthesis"])
        residual = ((u if task.has_phase else u.real**2 + u.imag**2 + 0j) - arrays["observed"]) / task.noise_level
        return (xp.sum(residual.real**2 + residual.imag**2) + xp.sum(weights**2)) / 2

    return compute_loss


def build_jax_objective(task):
    import jax

    objective = jax.jit(jax.value_and_grad(build_loss(task, jax.numpy, jax.lax.scan, jax.numpy.asarray)))
    return lambda weights: objective(weights.astype(np.float32))


def build_torch_objective(task):
    import torch

    def scan(function, state, items):
        outputs = []
        for item in items:
            state, output = function(state, item)
            outputs.append(output)
        return state, None if output is None else torch.stack(outputs)

    compute_loss = build_loss(task, torch, scan, torch.from_numpy)

    def compute_loss_and_gradient(weights):
        loss = compute_loss(leaf := torch.tensor(weights, dtype=torch.float32, requires_grad=True))
        return loss.detach(), torch.autograd.grad(loss, leaf)[0]

    return compute_loss_and_gradient


def time_baseline(library, task, timeout):
    """Return the seconds until the target error (infinite after `timeout`), those of compiling, and the last error."""
    start_time, weights, error = time.perf_counter(), task.initial_weights, np.inf
    objective = {"jax": build_jax_objective, "torch": build_torch_objective}[library](task)
    max_loss = 2 * float(objective(weights)[0])
    compile_seconds = time.perf_counter() - start_time
    factors = task.arrays["covariance_factors"][: task.part_count]

    def is_finished():
        return error < task.target_error or time.perf_counter() - start_time > timeout + compile_seconds

    def check_progress(intermediate_result):
        nonlocal error
        blocks = np.split(intermediate_result.x, np.cumsum([factor.shape[1] for factor in factors]))
        error = task.compute_error(np.concatenate(list(map(np.matmul, factors, blocks))))
        if is_finished():
            raise StopIteration

    def evaluate_clipped(weights):
        loss, gradient = objective(weights)
        # A trial step with a large gain overflows, and the line search cannot recover from a non-finite loss.
        return (float(loss), np.asarray(gradient, float)) if loss < max_loss else (max_loss, 0 * weights)

    options = {"maxcor": HISTORY_SIZE, "ftol": 0, "gtol": 0}
    while not is_finished():  # after a stall, L-BFGS restarts with an empty history
        weights = minimize(
            evaluate_clipped, weights, jac=True, method="L-BFGS-B", callback=check_progress, options=options
        ).x
    return time.perf_counter() - start_time if error < task.target_error else np.inf, compile_seconds, error
