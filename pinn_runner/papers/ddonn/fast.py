"""`recipe=fast` for the DdONN family: the validation error selects the width, the equation's weight and the epochs."""

import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from pinn_runner.inference.data_statistics import compute_data_statistics
from pinn_runner.inference.problem import Problem
from pinn_runner.inference.solution import (
    CONTRADICTION_RESIDUAL,
    PHYSICS_UNUSED_NOTE,
    Solution,
    compute_fit_metrics,
    format_contradiction_warning,
)
from pinn_runner.inference.validation import Trial, run_penalty_continuation, split_dataset
from pinn_runner.optimizers.first_order import FirstOrderOptimizer
from pinn_runner.optimizers.trainer import EarlyStopping, Trainer
from pinn_runner.papers.ddonn.loss import DdONNLoss
from pinn_runner.papers.ddonn.models import DdONNFastSettings
from pinn_runner.papers.ddonn.network import HALF_WIDTHS, DdONN
from pinn_runner.solvers.collocation.diagnostics import build_warnings


@dataclass(frozen=True)
class _SearchOptions:
    """All are heuristic, and trade accuracy against time."""

    widths: tuple[int, ...] = (32, 64, 128)
    pde_residual_stds: tuple[float, ...] = (0.1, 0.025, 0.006)  # relative to the equation's largest term
    min_noise: float = 0.005  # about this model's error on a noiseless field
    reference_noise: float = 0.05  # the paper's, at which `epochs` and the weight decay were selected
    epochs: int = 1500
    physics_epochs: int = 500
    final_epochs: int = 150


_OPTIONS = _SearchOptions()
_DEFAULTS = {"lr": 1e-2, "schedule": "cosine", "clip": 1.0, "plateau_threshold": 1e-4}
# Specifying `recipe.weights.pde` selects the paper's loss.
_PAPER_LOSS_DEFAULTS = {"warmup_epochs": 100, "ramp_epochs": 500, "balance": True, "residual_weighting": True}


class _Candidate(NamedTuple):
    model: DdONN
    settings: DdONNFastSettings


def solve(problem: Problem, settings: DdONNFastSettings, trainer: Trainer, template: Tensor) -> Solution:
    return _Search(problem, settings, trainer).run_search(template)


class _Search:
    def __init__(self, problem: Problem, settings: DdONNFastSettings, trainer: Trainer) -> None:
        self.problem, self.trainer, self.statistics = problem, trainer, compute_data_statistics(problem)
        split = split_dataset(problem.dataset, settings.seed)
        self.training_set = problem.dataset.select_samples(split.train_indices)
        self.validation_set = problem.dataset.select_samples(split.validation_indices)
        # Less noise needs less regularization, and allows more detail to be fitted with more epochs.
        self.noise = max(self.statistics.relative_noise, _OPTIONS.min_noise)
        noise_ratio = min(1.0, self.noise / _OPTIONS.reference_noise)
        self.epochs = round(_OPTIONS.epochs / noise_ratio**0.5)
        defaults: dict[str, Any] = {"weight_decay": 0.05 * noise_ratio**2} | _DEFAULTS
        defaults |= _PAPER_LOSS_DEFAULTS if settings.weights.pde else {}
        self.settings = replace(settings, **{k: value for k, value in defaults.items() if getattr(settings, k) is None})
        self.scales = self.statistics.scales
        if settings.weights.pde and problem.is_dimensionless:
            self.scales = replace(self.scales, amplitude=1.0, residual=1.0, lengths=[1.0] * len(problem.domain))
        self._pde_residual_stds = iter(_OPTIONS.pde_residual_stds)
        self._last_residual = 0.0

    @property
    def remaining_epochs(self) -> int:
        return self.trainer.count_remaining_epochs(self.settings.epochs)

    def run_search(self, template: Tensor) -> Solution:
        best, warnings, notes = self._select_width(template), [], []
        if self.problem.equation is not None and self.settings.weights.pde is None:
            smoothed, best = best, run_penalty_continuation(best, self._increase_penalty)
            if best is smoothed and self.remaining_epochs > 0:
                notes.append(PHYSICS_UNUSED_NOTE)
                if self._last_residual > CONTRADICTION_RESIDUAL:
                    warnings.append(format_contradiction_warning(self._last_residual, False))
        settings = replace(best.fit.settings, warmup_epochs=0, ramp_epochs=1)
        model = self._run_stage("all data", best.fit.model, settings, _OPTIONS.final_epochs, 0.1, False).fit.model
        field_values = model.evaluate_on_grid()[self.problem.dataset.grid_index]
        noise = self.problem.estimate_noise(field_values, 0)
        metrics = compute_fit_metrics(noise, self.statistics.is_noiseless, best, self.validation_set)
        solution = model.to_solution(
            {k: v for k, v in self.trainer.stages[-1].values.items() if k not in ("lr", "held_out")}
        )
        return replace(
            solution,
            metrics=solution.metrics | metrics,
            selected_settings={key: getattr(model.settings, key) for key in ("width", "depth", "activation")}
            | {"lr": settings.lr, "weight_decay": settings.weight_decay, "epochs": self.trainer.epoch}
            | {term: getattr(settings.weights, term) or 0.0 for term in ("pde", "gradient", "scale", "smooth")}
            | {"core": settings.weights.core or 1.0},
            warnings=build_warnings(self.problem, field_values, metrics, self.remaining_epochs, warnings),
            notes=notes,
        )

    def _select_width(self, template: Tensor) -> Trial[_Candidate]:
        """Widen the network while the data residual exceeds the noise and the validation error falls significantly."""
        problem, given = self.problem, self.settings
        radii = np.ptp(problem.bounds, axis=0) / 2 if problem.is_dimensionless else HALF_WIDTHS
        omega = max(0.5, *(0.3 * k / radius for k, radius in zip(self.statistics.wavenumbers, radii, strict=False)))
        shape = replace(
            given, depth=given.depth or 4, activation=given.activation or "sine", omega=given.omega or omega
        )
        settings, best = given if given.weights.pde else self._replace_pde_weight(0.0), None
        for width in [given.width] if given.width else _OPTIONS.widths:
            model = DdONN(problem, replace(shape, width=width), self.scales.amplitude, True, template)
            trial = self._run_stage(f"width {width}", model, settings, self.epochs, (_OPTIONS.widths[0] / width) ** 0.5)
            if best is not None and not best.is_worse_than(trial):
                break
            best = trial
            residual = problem.compute_residual(best.fit.model.evaluate_on_grid()[problem.dataset.grid_index])
            if self.statistics.regression_spline.compute_chi2_z_score(residual) < 0 or self.remaining_epochs <= 0:
                break
        assert best is not None
        return best

    def _increase_penalty(self, last: _Candidate) -> Trial[_Candidate] | None:
        if (std := next(self._pde_residual_stds, None)) is None or self.remaining_epochs <= 0:
            return None
        settings = replace(self._replace_pde_weight((self.noise / std) ** 2), ramp_epochs=_OPTIONS.physics_epochs // 5)
        trial = self._run_stage("physics", last.model, settings, _OPTIONS.physics_epochs, 0.4)
        loss = DdONNLoss(trial.fit.model, self.problem, self.training_set, settings, self.scales)
        self._last_residual = float(
            loss.compute_residual(loss.model.forward(loss.weights)).square().sum(0).mean().sqrt()
        )
        return trial if self._last_residual <= _OPTIONS.pde_residual_stds[0] else None

    def _replace_pde_weight(self, weight: float) -> DdONNFastSettings:
        """A copy of the settings. The gradient's weight is relative to that of `pde`."""
        weights = self.settings.weights
        return replace(self.settings, weights=replace(weights, pde=weight, gradient=weight * (weights.gradient or 0.0)))

    def _run_stage(
        self,
        name: str,
        initial: DdONN,
        settings: DdONNFastSettings,
        planned_epochs: int,
        lr_factor: float,
        validate: bool = True,
    ) -> Trial[_Candidate]:
        """Train a copy of `initial`, with early stopping if `validate`, and otherwise on all samples."""
        model = self.trainer.model = copy.copy(initial)
        model.weights = initial.weights.clone()

        def compute_squared_errors() -> np.ndarray:
            values = model.evaluate_on_grid()[self.validation_set.grid_index]
            return np.abs(self.problem.compute_residual(values, self.validation_set)) ** 2

        if (epochs := min(planned_epochs, self.remaining_epochs)) > 0:
            assert settings.lr is not None
            stage = replace(
                settings, lr=lr_factor * settings.lr, min_lr=settings.min_lr or lr_factor * settings.lr / 50
            )
            loss = DdONNLoss(
                model, self.problem, self.training_set if validate else self.problem.dataset, stage, self.scales
            )
            # Until the learning rate has decayed, the validation error is dominated by the last step's noise.
            early_stopping = EarlyStopping(
                lambda: float(compute_squared_errors().mean()) / self.scales.amplitude**2, epochs // 3, 25, epochs // 2
            )
            optimizer = FirstOrderOptimizer("adamw", loss, stage, epochs)
            self.trainer.run_stage(
                f"adamw ({name})", optimizer, epochs, early_stopping if validate else None, planned_epochs
            )
        return Trial(_Candidate(model, settings), compute_squared_errors())
