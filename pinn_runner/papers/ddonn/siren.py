"""`siren` under the published recipe: the pointwise loss, with the second paper's α on the equation's terms."""

from functools import partial

from pinn_runner.optimizers.protocols import LossEvaluation
from pinn_runner.papers.ddonn.alpha import compute_alpha, compute_ramp
from pinn_runner.papers.ddonn.models import SirenPaperSettings
from pinn_runner.papers.ppts import recipe
from pinn_runner.papers.ppts.loss import PublishedLoss


class RampedLoss(PublishedLoss):
    settings: SirenPaperSettings

    def evaluate(self) -> LossEvaluation:
        if "pde" not in self.term_weights:
            return super().evaluate()
        alpha = compute_alpha(
            self.settings,
            compute_ramp(self.settings, self.epoch),
            lambda: self.objective.compute_losses(self.objective.compute_residuals(self.weights)),
            self.compute_gradient_norms,
        )
        # With a weight of exactly zero, the history could not record the term's value.
        physics_terms = self.term_weights.keys() & {"pde", "gradient"}
        self.objective.set_term_weights({term: self.term_weights[term] * max(alpha, 1e-12) for term in physics_terms})
        read_losses, gradient = super().evaluate()
        return LossEvaluation(lambda: read_losses() | {"alpha": alpha}, gradient)


solve = partial(recipe.solve, loss_type=RampedLoss)
