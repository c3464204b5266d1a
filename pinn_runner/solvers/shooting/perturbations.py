"""Small changes to the equation. Every fit holds them at zero, so that a score test can tell if the data need one."""

from dataclasses import replace
from typing import NamedTuple

from pinn_runner.equations.equation import Equation, Order
from pinn_runner.equations.formula import Call
from pinn_runner.integrators.splitting import DENSITY_POWERS, Splitting, build_product, build_sum

# They share a namespace with the user's names, so none of them is an identifier.
DISPERSION_PERTURBATION, KERR_PERTURBATION = "dispersion perturbation", "Kerr perturbation"


class AddedTerm(NamedTuple):
    """ε · factor · |u|^(2 density_power) · ∂^order u, added to i u_t. It has a density or a derivative, not both."""

    text: str
    advice: str
    factor: complex
    order: Order = ()
    density_power: int = 0


def list_added_terms(equation: Equation) -> dict[str, AddedTerm]:
    """The lowest orders of a gradient expansion and of one in |u|². The stated dispersion is rescaled besides."""
    (u,), axes = equation.fields, equation.transverse_axes
    kerr_advice = "the Kerr term, and the scale of the data (measurement.scale)"
    terms = {
        KERR_PERTURBATION: AddedTerm(f"abs({u})**2*{u}", kerr_advice, 1, density_power=1),
        "loss perturbation": AddedTerm(f"I*abs({u})**2*{u}", "for a nonlinear loss or gain", 1j, density_power=1),
        "quintic perturbation": AddedTerm(f"abs({u})**4*{u}", "for a quintic or saturable term", 1, density_power=2),
    }
    for axis in axes:
        order = tuple(int(other == axis) for other in axes)
        terms[f"advection along {axis}"] = AddedTerm(f"I*{u}_{axis}", "for a tilt or a group velocity", 1j, order)
    if len(axes) == 1:
        terms["diffusion perturbation"] = AddedTerm(f"I*{u}_{2 * axes[0]}", "for diffusion or filtering", 1j, (2,))
        terms["third-order perturbation"] = AddedTerm(f"I*{u}_{3 * axes[0]}", "for third-order dispersion", 1j, (3,))
    return terms


def add_perturbations(splitting: Splitting, terms: dict[str, AddedTerm]) -> Splitting:
    """A nonlinear loss joins the terms that conserve |u|. That is exact at zero, and of first order in the step."""
    factor, u, remainder = build_sum(1.0, DISPERSION_PERTURBATION), splitting.field, splitting.remainder
    dispersion = {order: build_product(c, factor) if any(order) else c for order, c in splitting.dispersion.items()}
    strengths = {shape: strength for strength, shape in splitting.nonlinear}
    for name, term in terms.items():
        strength = build_product(1j * term.factor, name)
        if not term.density_power:
            dispersion[term.order] = build_sum(dispersion.get(term.order, 0.0), strength)
        elif remainder is not None:
            density = build_product(u, Call("conj", (u,)))
            remainder = build_sum(remainder, build_product(strength, u, *[density] * term.density_power))
        else:
            shape = DENSITY_POWERS[term.density_power]
            strengths[shape] = build_sum(strengths.get(shape, 0.0), strength)
    nonlinear = tuple((strength, shape) for shape, strength in strengths.items())
    return replace(splitting, dispersion=dispersion, nonlinear=nonlinear, remainder=remainder)
