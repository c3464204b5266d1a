from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import NLSE, TINY, assert_runs_equal, build_config, interrupt_run
from torch.fx.experimental.proxy_tensor import make_fx

from pinn_runner import api
from pinn_runner.cli.tables import estimate_seconds
from pinn_runner.errors import InputError
from pinn_runner.numerics.compilation import Compiler
from pinn_runner.numerics.cuda_graphs import CudaGraph
from pinn_runner.numerics.linalg import multiply_batched_as_dense
from pinn_runner.runs import devices, experiment
from pinn_runner.runs.monitoring.errors import ERROR_COLUMNS

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

ROGUE = ["equation=rogue_wave", "noise=5pct", "equation.grid.x=24", "equation.grid.y=20"]
RAMPED = [*ROGUE, "recipe=paper", "model.width=16", "recipe.warmup_epochs=2"]
ADAPTIVE = ["recipe.adaptive_sampling=true", "recipe.adaptive_weights=true", "recipe.adapt_every=3"]
PACKET = ["equation=custom", NLSE, "equation.potential=sech(x)", "equation.initial=exp(-x**2)"]
PACKET += ["equation.domain.x=[-4,4]", "equation.domain.t=[0,0.5]"]
# Each changes something between epochs that a CUDA graph could capture as a constant.
STATEFUL_OVERRIDES = [
    [*TINY, "noise=1pct", *ADAPTIVE],
    [*TINY, "model=mpinn", "recipe.stages=[amos:3,lbfgs,lm:2]"],
    [*RAMPED, "model=siren", "recipe.ramp_epochs=4"],
    [*RAMPED, "model=ddonn", "recipe.ramp_epochs=4"],
    *([*RAMPED, "model=ddonn", f"recipe.alpha={alpha}"] for alpha in ("loss_ratio", "gradient_norm")),
]
FLOAT64_OVERRIDES = ["recipe.precision=float64", "recipe.epochs=8"]


def assert_runs_close(one, other):
    for name, column in other.history.items():
        if name not in ("seconds", *ERROR_COLUMNS):  # the errors are sampled by time
            np.testing.assert_allclose(one.history[name], column, rtol=1e-5, atol=1e-14, err_msg=name)
    np.testing.assert_allclose(one.field["u"], other.field["u"], atol=1e-6)


@pytest.mark.parametrize("overrides", STATEFUL_OVERRIDES, ids=" ".join)
def test_a_captured_step_equals_an_eager_one(overrides, run, monkeypatch):
    """An FX trace replaces the CUDA graph: it also captures Python values as constants, and cannot read a tensor."""
    traces = {}

    def replay(graph, function):
        if graph not in traces:
            traces[graph] = make_fx(lambda: function())()
        return traces[graph]()

    fresh = run(*overrides, *FLOAT64_OVERRIDES, "device=cpu")
    monkeypatch.setattr(CudaGraph, "__call__", replay)
    assert_runs_close(run(*overrides, *FLOAT64_OVERRIDES, "device=cpu"), fresh)
    assert traces


@pytest.mark.parametrize(
    ("overrides", "samples", "gigabytes", "expected"),
    [
        ([], 861, 80, "cpu"),
        (["model=spectral"], 10_000, 80, "cuda"),
        (["model=spectral"], 10_000, 4, "cpu"),
        (["equation=rogue_wave", "model=ddonn"], 4096, 4, "cuda"),
        (["recipe=paper"], 861, 4, "cuda"),
        (["recipe=paper"], 861, 0, "cpu"),
        (["recipe=paper", "recipe.stages=[adam:500,lm:30]"], 861, 80, "cpu"),
        (["recipe=paper", "device=cpu"], 861, 80, "cpu"),
    ],
)
def test_auto_takes_a_gpu_for_the_jobs_that_it_accelerates(overrides, samples, gigabytes, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gigabytes > 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gigabytes * 1e9))
    monkeypatch.setattr(devices, "_run_test_kernel", lambda: None)
    assert devices.select_device(build_config(*overrides), samples).type == expected


def test_a_gpu_too_old_for_torch_is_skipped_or_rejected(monkeypatch, capsys):
    def fail():
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nmore")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=8e9))
    monkeypatch.setattr(devices, "_run_test_kernel", fail)
    assert devices.select_device(build_config("recipe=paper"), 861) == devices.CPU
    assert "uses the CPU" in capsys.readouterr().err
    with pytest.raises(InputError, match="no kernel image.*device=cpu"):
        devices.select_device(build_config("device=cuda"), 861)


def test_without_triton_the_run_continues_uncompiled(monkeypatch):
    from torch._inductor.exc import TritonMissing

    def fail(*tensors):
        raise TritonMissing(None)

    monkeypatch.setattr(torch, "compile", lambda *_, **__: fail)
    notes = []
    compiler = Compiler(notes.append)
    assert [compiler(torch.neg, torch.ones(1)).item() for _ in range(2)] == [-1, -1]
    assert len(notes) == 1 and "Triton" in notes[0]


def test_a_run_begun_on_the_cpu_stays_there_when_a_gpu_appears(run, tmp_path, monkeypatch):
    overrides = [*TINY, "recipe.epochs=6", "recipe.checkpoint_every=2"]
    interrupt_run(overrides, tmp_path / "broken", 3, monkeypatch)
    uninterrupted = run(*overrides)
    monkeypatch.setattr(devices, "_is_gpu_faster", lambda *_: True)
    assert_runs_equal(experiment.resume_experiment(tmp_path / "broken"), uninterrupted)


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_an_estimate_names_the_gpu_only_when_its_figure_is_the_gpus(recipe):
    cpu, gpu = (build_config(f"recipe={recipe}", f"device={device}") for device in ("cpu", "cuda"))
    (cpu_seconds, cpu_name), (gpu_seconds, gpu_name) = estimate_seconds(cpu), estimate_seconds(gpu)
    assert (gpu_name == cpu_name) == (gpu_seconds == cpu_seconds)


def test_the_product_for_long_sums_equals_the_batched_one():
    a, b = torch.rand(3, 4, 50, dtype=torch.float64), torch.rand(3, 5, 50, dtype=torch.float64).mT
    torch.testing.assert_close(multiply_batched_as_dense(a, b), torch.bmm(a, b))


@needs_gpu
@pytest.mark.parametrize(
    "overrides",
    [
        *STATEFUL_OVERRIDES,
        *(["recipe=paper", f"model={model}", "equation=log_nlse", "noise=1pct"] for model in ("ppts", "mpinn")),
        *([*RAMPED, f"model={model}"] for model in ("nodd", "relu_ddonn", "relu_nodd")),
        [*RAMPED, "equation=line_rogue_wave"],
        [*TINY, "noise=1pct", "recipe.compile=true"],
    ],
    ids=" ".join,
)
def test_the_paper_recipe_on_the_gpu_follows_the_cpu_epoch_by_epoch(overrides, run):
    assert_runs_close(
        run(*overrides, *FLOAT64_OVERRIDES, "device=cuda"), run(*overrides, *FLOAT64_OVERRIDES, "device=cpu")
    )


@needs_gpu
@pytest.mark.parametrize(
    "overrides",
    [
        *([f"model={model}", "noise=1pct"] for model in ("ppts", "mpinn", "spectral")),
        *([*ROGUE, f"model={model}"] for model in ("siren", "ddonn")),
        ["equation=rogue_wave", "noise=10pct", "model=spectral"],
        [*ROGUE, "model=spectral", "recipe.weights.pde=0"],
        [*PACKET, "model=ppts"],
    ],
    ids=" ".join,
)
def test_the_fast_recipe_on_the_gpu_is_as_close_to_the_cpu_as_that_is_to_the_truth(overrides, run):
    cpu, gpu = (run(*overrides, f"device={device}") for device in ("cpu", "cuda"))
    distance = np.linalg.norm(gpu.field["u"] - cpu.field["u"]) / np.linalg.norm(cpu.field["u"])
    assert distance < cpu.metrics["u_rel_l2"]


@needs_gpu
@pytest.mark.parametrize(
    "overrides", [["recipe=paper", "noise=1pct"], STATEFUL_OVERRIDES[1], STATEFUL_OVERRIDES[-1]], ids=" ".join
)
def test_a_run_resumed_on_the_gpu_equals_an_uninterrupted_one(overrides, run, tmp_path, monkeypatch):
    overrides = [*overrides, "device=cuda", "recipe.epochs=12", "recipe.checkpoint_every=2"]
    interrupt_run(overrides, tmp_path / "broken", 5, monkeypatch)
    assert_runs_equal(experiment.resume_experiment(tmp_path / "broken"), run(*overrides))


@needs_gpu
def test_a_model_trained_on_the_gpu_is_evaluated_on_the_cpu(run):
    result = run("device=cuda")
    x, t = result.field["x"], result.field["t"]
    np.testing.assert_allclose(api.load(result.output_directory).u(x, t[0]), result.field["u"][:, 0], atol=1e-12)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_rejected_before_anything_is_written(run, tmp_path):
    with pytest.raises(InputError, match="no CUDA GPU"):
        run("device=cuda")
    assert not list(tmp_path.iterdir())
