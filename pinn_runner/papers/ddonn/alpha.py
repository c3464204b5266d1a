"""The second paper's schedules for α, the weight of the physical constraints (its section 4.7.1)."""

from collections.abc import Callable, Mapping

from torch import Tensor

from pinn_runner.config.schema import AlphaKeys


def compute_ramp(settings: AlphaKeys, epoch: int) -> float:
    """The factor of α that depends on `epoch`, which counts from 1. It is zero during the warm-up."""
    ramp_epochs = (settings.ramp_epochs or 1) if settings.alpha == "linear" else 1
    return min(1.0, max(epoch - (settings.warmup_epochs or 0), 0) / ramp_epochs)


def compute_alpha[Number: (float, Tensor)](
    settings: AlphaKeys,
    ramp: Number,
    compute_losses: Callable[[], Mapping[str, Number]],
    compute_gradient_norms: Callable[[], Mapping[str, Number]],
) -> Number:
    """Both callables give the unweighted terms "data" and "pde", and are called only if the schedule needs them."""
    if settings.alpha == "linear":
        return ramp
    values, numerator = (
        (compute_losses(), "data") if settings.alpha == "loss_ratio" else (compute_gradient_norms(), "pde")
    )
    return ramp * values[numerator] / (values["data"] + values["pde"] + 1e-30)
