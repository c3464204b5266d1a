"""Simulated problems for the own-data studies. None is given initial values, boundary values or symmetry."""

RESIDUAL = "I*u_t + 0.5*u_xx + abs(u)**2*u + V*u"


def build_overrides(potential, initial, half_width, duration, *overrides):
    return [
        "equation=custom",
        f"equation.residual={RESIDUAL}",
        f"equation.potential={potential}",
        f"equation.initial={initial}",
        f"equation.domain.x=[{-half_width},{half_width}]",
        f"equation.domain.t=[0,{duration}]",
        *overrides,
    ]


# The fast recipe's settings were tuned on these.
TUNING_PROBLEMS = {
    "double_well": build_overrides("1.5*exp(-(x+1)**2) + 0.8*exp(-2*(x-1.2)**2)", "exp(-x**2/3)", 5, 2),
    "lattice": build_overrides("cos(5*x)", "exp(-x**2/2)", 4, 1.5),
    "wide_and_empty": build_overrides(
        "2*sech(x-1)**2 + 0.3*I*sech(x)*tanh(x)", "exp(-x**2/2)", 20, 2, "equation.grid.x=256"
    ),
}
# No constant was fitted to these, but their results influenced the family of priors on V, so they are not a blind test.
VALIDATION_PROBLEMS = {
    "gain_and_loss": build_overrides(
        "sech(x)**2 + 0.4*I*exp(-(x-1)**2) - 0.6*I*exp(-2*(x+0.5)**2)", "exp(-x**2/4)", 6, 2
    ),
    "moving_packet": build_overrides("0.5*exp(-(x-2)**2/2) - 0.8*exp(-x**2)", "exp(-(x+3)**2/2 + 2*I*x)", 8, 3),
    "scattered": build_overrides(
        "0.5*sin(2*x) - 0.3*x**2 + 0.1*I*cos(x)", "exp(-(x-1)**2/2)", 4, 3, "data.samples=6000"
    ),
    "step": build_overrides("0.8*tanh(2*x - 1) - 0.2*I*sech(x + 1)**2", "exp(-(x+1)**2/3 + I*x)", 6, 2),
    "collision": build_overrides("1.2*sech(2*x) - 0.05*x**2", "exp(-(x+2)**2 + I*x) + exp(-(x-2)**2 - I*x)", 6, 2),
    "tilted_lattice": build_overrides(
        "0.7*cos(3*x) + 0.2*x + 0.15*I*sin(3*x)", "exp(-x**2/4)", 5, 2, "data.samples=8000"
    ),
}
# These influenced it too. The blind test is random_problems.py.
ADDITIONAL_PROBLEMS = {
    "lopsided_wells": build_overrides("2*exp(-(x+1.5)**2) + sech(x-1)**2 + 0.1*x", "exp(-x**2/4 + 0.5*I*x)", 7, 2.5),
    "lossy_lattice": build_overrides(
        "0.8*cos(4*x + 1) + 0.2*I*exp(-x**2)", "exp(-(x+1)**2/3 + I*x)", 6, 2, "data.samples=8000"
    ),
    "quartic_trap": build_overrides("0.3*I*x*exp(-x**2/2) - 0.3*x**2 - 0.01*x**4", "exp(-(x-1)**2/2 - I*x)", 5, 3),
}
# A packet that oscillates four times in a modulated trap, while its phase advances by about ten cycles.
LONG_RECORD = build_overrides(
    "1 - 0.125*x**2 + 0.2*cos(1.5*x)", "exp(-(x-3)**2/2)", 10, 50, "equation.grid.x=500", "equation.grid.t=500"
)
