import resource
from dataclasses import asdict, replace

import numpy as np
import pytest
from support import NLSE, ROOT, build_config, build_problem

from pinn_runner.cli.compose import Composer, compose_config
from pinn_runner.errors import IncompatibleError, InputError, UnusedKeyError
from pinn_runner.observations.operators import select_operator
from pinn_runner.runs.case import build_case
from pinn_runner.runs.models import MODELS, select_model
from pinn_runner.runs.resolve import build_task, resolve_config
from pinn_runner.storage.configs import parse_config

PACKET = f"data.path={ROOT}/examples/packet.csv"
USER_DATA = ["equation=custom", NLSE, PACKET]
ROGUE = "equation=rogue_wave"


def test_every_model_has_a_file_of_its_name():
    assert sorted(Composer().list_options("model")) == sorted(["auto", *MODELS])


@pytest.mark.parametrize(
    "overrides",
    [
        ["model=spectral", "model.width=64"],
        ["model=spectral", "model.fusion=hard"],
        ["model=spectral", "model.intervals.y=4"],
        ["model=mpinn", "model.layers=binary"],
        ["model=mpinn", "recipe=paper", "model.v_width=16"],
        ["model=mpinn", "equation.symmetry=pt"],
        ["model.intervals.x=4"],
        ["recipe.weights.stationary=2"],
        ["recipe.lr=0.1"],
        ["noise.kind=gaussian"],
        ["noise=1pct", "noise.scale=2"],
        ["equation.grid.y=9"],
        ["data.samples=99", "equation.grid.x=9"],
        ["recipe=paper", "recipe.alpha=loss_ratio"],
        ["recipe=paper", "recipe.restart_epochs=9"],
        ["recipe=paper", "recipe.stages=[lm]", "recipe.lr=0.1"],
        [ROGUE, "recipe.weights.boundary=2"],
        [ROGUE, "model=nodd", "model.core.x=[0,1]"],
        [ROGUE, "model=ddonn", "model.blend_rate=2"],
        [ROGUE, "model=ddonn", "recipe=paper", "recipe.compile=true"],
        [ROGUE, "model=siren", "recipe=paper", "recipe.points.pde.x=9"],
        [*USER_DATA, "equation.domain.x=[0,1]"],
        ["equation=cqnlse", PACKET, "equation.coefficients.beta=1", "equation.coefficients.V0=2"],
        [*USER_DATA, "recipe.weights.initial=2"],
    ],
    ids=" ".join,
)
def test_a_key_without_an_effect_is_rejected_by_name(overrides):
    key = overrides[-1].partition("=")[0]
    with pytest.raises(UnusedKeyError, match=f"^{key} would have no effect") as raised:
        build_config(*overrides)
    assert raised.value.key == key
    build_config(*overrides[:-1])


@pytest.mark.parametrize("recipe", ["fast", "paper"])
@pytest.mark.parametrize("overrides", [[], ["model=mpinn"], [ROGUE, "model=nodd"], [ROGUE, "model=siren"], USER_DATA])
def test_a_stored_config_resolves_to_itself(overrides, recipe):
    config = build_config(*overrides, f"recipe={recipe}")
    assert resolve_config(parse_config(asdict(config))) == config


def test_a_stored_config_with_an_unused_key_still_builds():
    stored = asdict(build_config("model=spectral"))
    stored["model"]["width"] = 64
    assert build_case(parse_config(stored)).config.model.name == "spectral"


def test_a_file_needs_its_equation_named_but_may_take_one_with_a_domain():
    with pytest.raises(InputError, match="needs the equation"):
        build_config(PACKET)
    assert build_config(PACKET, "equation=cqnlse").equation.name == "cqnlse"
    assert resolve_config(compose_config(["equation=saturable", PACKET], ROOT / "examples")).equation.domain.x == [
        -6,
        6,
    ]


@pytest.mark.parametrize(
    ("overrides", "model"),
    [
        ([], "ppts"),
        (["equation.coefficients.W0=0.3"], "ppts"),
        (
            ["equation.domain.x=[-8,8]", "equation.domain.t=[0,20]", "equation.grid.x=99", "equation.grid.t=60"],
            "spectral",
        ),
        ([ROGUE], "siren"),
        ([ROGUE, "recipe=paper"], "ddonn"),
        ([ROGUE, "recipe=paper", "data.samples=99"], "siren"),
        (USER_DATA, "propagator"),
        ([*USER_DATA, "model.width=12"], "ppts"),
        ([*USER_DATA, "recipe=paper"], "ppts"),
    ],
)
def test_auto_follows_the_equation_and_the_data(overrides, model):
    assert build_case(build_config(*overrides)).config.model.name == model


def test_auto_takes_a_model_that_supports_three_axes(tmp_path):
    line = np.linspace(0, 1, 5)
    np.savez(tmp_path / "u.npz", x=line, y=line, t=line, u=np.exp(1j * np.arange(125.0)).reshape(5, 5, 5))
    config = build_config(
        "equation=custom", "equation.residual=I*u_t + u_xx + u_yy", "data.axes=[x,y,t]", f"data.path={tmp_path}/u.npz"
    )
    assert build_case(config).config.model.name == "siren"


@pytest.mark.parametrize(
    ("column", "values", "reason"),
    [("shot", np.arange(861) % 2, "single shot"), ("sigma", np.ones(861), "sigma"), ("values", np.ones(861), "phase")],
)
def test_data_that_a_model_cannot_use_are_rejected(column, values, reason):
    config, problem = build_config("model=spectral"), build_problem()
    dataset = replace(problem.dataset, **{column: values})
    problem = replace(problem, dataset=dataset, operator=select_operator(dataset.values))
    with pytest.raises(IncompatibleError, match=reason):
        select_model(config, build_task(config, problem), problem)


@pytest.mark.parametrize(
    "overrides",
    [
        ["model.width=256"],
        [*USER_DATA, "model.width=256"],
        [ROGUE, "model.width=256"],
        ["recipe=paper", "recipe.stages=[lm]", "model.width=256"],
        [ROGUE, "model=ddonn", "model.width=4096", "equation.grid.x=999"],
        *(
            [model, "recipe.points.pde.x=10000", "recipe.points.pde.t=10000"]
            for model in ("model=spectral", "model=mpinn", "recipe=paper")
        ),
    ],
)
def test_what_cannot_fit_in_memory_is_rejected(overrides, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (8e9, 8e9))
    with pytest.raises(InputError, match="GB of memory"):
        build_config(*overrides)
