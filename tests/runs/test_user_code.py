"""The user's own network, sampler and weighting, from files outside the package."""

import re
import shutil
import sys

import numpy as np
import pytest
from cli_support import run_command
from support import ROOT, assert_runs_equal, build_config, interrupt_run

from pinn_runner import api
from pinn_runner.cli.compose import compose_config
from pinn_runner.cli.jobs import compute_store_name
from pinn_runner.errors import InputError
from pinn_runner.runs.resolve import resolve_config
from pinn_runner.storage.records import Record, read_csv

SOURCE = """
import numpy as np
import torch
from own_layers import create_body

open("imported", "w").close()


def create_network(input_size, output_size, activation=None):
    return torch.nn.Sequential(*create_body(input_size, activation or torch.nn.Tanh()), torch.nn.Linear(8, output_size))


class Growing:
    interval = 2

    def __init__(self):
        self.count = 20

    def __call__(self, state):
        self.count += 1
        return torch.lerp(*state.bounds, torch.rand(self.count, 2, dtype=torch.float64))


class Remembering:
    interval = 1

    def __init__(self, result=None):
        self.total, self.result = np.zeros(1), result

    def __call__(self, state):
        self.total = self.total + state.losses["pde"]
        return self.result or {"pde": 1 + self.total[0] * torch.rand(len(state.points["pde"])), "initial": 2.0}
"""
LAYERS = "from torch import nn\n\ndef create_body(size, activation):\n    return nn.Linear(size, 8), activation\n"
NETWORK = ["model.name=mine", "model.network._target_=own.create_network"]
CALLBACKS = ["recipe=standard", "sampler._target_=own.Growing", "weighting._target_=own.Remembering"]
FORWARD = ["task=forward", "equation=peregrine", "equation.grid.x=9", "equation.grid.t=5"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "own.py").write_text(SOURCE)
    (tmp_path / "own_layers.py").write_text(LAYERS)
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    unload_modules()


def unload_modules():
    for name in ("own", "own_layers", "my_pinn"):
        sys.modules.pop(name, None)


def train(directory, *overrides):
    return api.run("figures=false", *overrides, folder=directory, progress=False)


@pytest.mark.parametrize(
    "task", [FORWARD, ["model.potential_network._target_=own.create_network"]], ids=["forward", "inverse"]
)
@pytest.mark.parametrize("epoch", [4, 10, 16])
def test_every_optimizer_resumes_with_the_users_objects(task, epoch, project, monkeypatch):
    stages = "recipe.stages=[adam:3,soap:3,lbfgs:3,ssbroyden:3,amos:2,lm:3]"
    overrides = [*task, *NETWORK, *CALLBACKS, stages, "recipe.checkpoint_every=2", "recipe.lr=1e-3"]
    unbroken = train("unbroken", *overrides)
    interrupt_run(overrides, project / "broken", epoch + 1, monkeypatch)
    assert run_command("resume=broken", "trust_code=true") == 0
    assert_runs_equal(api.load("broken"), unbroken)
    assert unbroken.metrics["model"] == "mine" and unbroken.info["config"]["weighting"]["name"] == "Remembering"
    assert set(unbroken.history["weight_initial"]) == {2}


def test_the_fast_recipe_trains_the_users_network():
    nested = "model.network.activation._target_=torch.nn.SiLU"
    forward = train("forward", *FORWARD, *NETWORK, nested, "equation.domain.t=[-1.5,-1.4]", "recipe.tolerance=1e-2")
    assert forward.metrics["u_rel_l2"] < 1e-2 and forward.metrics["parameters"] % 42 == 0
    inverse = train("inverse", *NETWORK, "noise=1pct")
    assert inverse.metrics["v_rel_l2"] < 0.3 and (inverse.potential["v_re_std"] > 0).all()


def test_opening_or_resuming_imports_nothing_without_trust(project, monkeypatch, capsys):
    overrides = [*FORWARD, *NETWORK, "recipe=standard", "recipe.epochs=4", "recipe.checkpoint_every=1"]
    expected = train("run", *overrides).field["u"][4, 2]
    interrupt_run(overrides, project / "broken", 2, monkeypatch)
    unload_modules()
    (project / "imported").unlink()
    assert api.load("run").metrics["epochs"] == 4 and run_command("resume=run") == 0
    with pytest.raises(InputError, match="own.create_network.*trust_code=True"):
        api.load("run").u(0, 0)
    assert run_command("resume=broken") == 2 and "trust_code=true" in capsys.readouterr().err
    assert Record(project / "broken").status == "interrupted" and not (project / "imported").exists()
    assert api.load("run", trust_code=True).u(0, 0) == pytest.approx(expected, rel=1e-5)


def test_a_change_to_an_imported_file_invalidates_runs(project, monkeypatch, capsys):
    overrides = [*NETWORK, "recipe=standard", "recipe.epochs=3", "recipe.checkpoint_every=1"]
    before, name = train("before", *overrides), compute_store_name(build_config(*overrides))
    interrupt_run(overrides, project / "broken", 2, monkeypatch)
    (project / "own_layers.py").write_text(LAYERS.replace("activation\n", "nn.Softplus()\n"))
    assert compute_store_name(build_config(*overrides)) != name
    assert run_command("resume=broken", "trust_code=true") == 2 and "has changed" in capsys.readouterr().err
    with pytest.raises(InputError, match="has changed"):
        api.load("before", trust_code=True).V(0)
    assert not np.allclose(train("after", *overrides).field["u"], before.field["u"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.network._target_=nowhere.Net"], "there is no module nowhere"),
        (["model.network._target_=own.Missing"], "own.Missing cannot be imported"),
        (["model=ppts", NETWORK[1]], "would mislabel own.create_network"),
        ([*NETWORK, "model.network.depht=2"], "unexpected keyword argument 'depht'"),
        ([*NETWORK, "model.width=9"], "model.width would have no effect"),
        (["model.name=mine"], "unless model.network._target_ is set"),
        ([*CALLBACKS, "weighting.result.pde=-1"], "own.Remembering.* finite, nonnegative"),
        ([*CALLBACKS, "weighting.result.pdf=1"], "own.Remembering.* must return a dict with some of the keys"),
        (["sampler._target_=own.Remembering"], r"own.Remembering\) failed after 0 epochs: KeyError.*own.py, line"),
        (["recipe=fast", "weighting=ntk"], "recipe=standard takes it"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        train("run", "recipe=standard", *overrides)


def test_a_repeated_sweep_reuses_its_runs_until_the_source_changes(project, capsys):
    command = [
        "-m",
        *NETWORK,
        "recipe=standard",
        "recipe.epochs=2",
        "seed=0,1",
        "figures=false",
        "hydra.sweep.dir=sweep",
    ]
    assert run_command(*command) == run_command(*command) == 0
    (project / "own.py").write_text(SOURCE + "\n# edited")
    assert run_command(*command) == 1 and "source has changed" in capsys.readouterr().err
    assert Record(project / "sweep/0").status == "finished"


def test_the_example_is_swept_against_ppts_into_a_latex_table(project):
    directory = shutil.copytree(ROOT / "examples/my_project", project / "my_project")
    assert sum(len(path.read_text().splitlines()) for path in directory.rglob("*.*") if path.suffix != ".pyc") < 40
    command = ["-m", "--config-dir", "my_project", "recipe=standard,fast", "model=gabor,ppts", "weighting=focal"]
    command += ["recipe.epochs=3", "figures=false", "hydra.sweep.dir=sweep"]
    assert run_command(*command) == 0
    rows = read_csv(project / "sweep/results.csv")
    assert [(row["model"], row["status"]) for row in rows] == [("gabor", "finished"), ("ppts", "finished")] * 2
    assert re.search("gabor.*PPTS", (project / "sweep/table.tex").read_text(), re.DOTALL | re.IGNORECASE)
    config = resolve_config(compose_config(["model=gabor", "model.network.width=5"], directory))
    assert config.model.network == {"_target_": "my_pinn.GaborNet", "width": 5}
