import numpy as np
import pytest
from support import NLSE, build_config, build_problem

from pinn_runner import api
from pinn_runner.errors import InputError, TrainingError
from pinn_runner.numerics import memory

SIMULATION = ["equation=custom", NLSE, "equation.potential=0", "equation.domain={x:[-4,4],t:[0,1]}"]


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/slurm/job/step", {"slurm/memory.max": 3e9, "slurm/job/memory.max": 1e9, "slurm/job/step/memory.max": 0}),
        ("5:cpu:/other\n4:memory:/slurm/job\n0::/", {"memory/slurm/job/memory.limit_in_bytes": 1e9}),
        ("4:memory:/host/container", {"memory/memory.limit_in_bytes": 1e9}),
        ("0::/", {"memory.max": 1e9, "other/memory.max": 6e8}),
    ],
    ids=["v2", "v1", "v1 container", "v2 container"],
)
def test_the_lowest_limit_of_the_enclosing_cgroups_applies(membership, limits, tmp_path, monkeypatch):
    (tmp_path / "membership").write_text(membership + "\n")
    for name, limit in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{int(limit) or 'max'}\n")
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    assert memory.get_available_bytes() == 1e9 - memory._LIBRARIES_RESIDENT


@pytest.mark.parametrize(
    ("shot_count", "frame_count", "message"),
    [(1000, 3, "1,000 shots.*limit is 500"), (1, 100_000, "100,000 frames.*50,000"), (20, 5000, "100,000 frames")],
)
def test_too_many_shots_or_frames_are_rejected(shot_count, frame_count, message, tmp_path):
    initial = ";".join(["exp(-x**2)"] * shot_count)
    with pytest.raises(InputError, match=message):
        build_config(*SIMULATION, f"equation.initial={initial}", f"equation.grid.t={frame_count}")
    arrays = {"x": np.linspace(-1, 1, 12), "t": np.linspace(0, 1, frame_count), "shot": np.arange(shot_count)}
    arrays["u"] = np.full((12, frame_count, shot_count), 1j)
    if shot_count == 1:
        arrays = {"x": arrays["x"], "t": arrays["t"], "u": arrays["u"][..., 0]}
    with pytest.raises(InputError, match=message):
        api.fit(arrays, residual="I*u_t + u_xx + V*u", folder=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def fit_packet(term, output_directory):
    x, t = np.linspace(-4, 4, 24), np.linspace(0, 1, 12)
    arrays = {"x": x, "t": t, "u": np.exp(1j * t - x[:, None] ** 2)}
    return api.fit(arrays, "model=propagator", residual=f"I*u_t + u_xx + V*u + {term}", folder=output_directory)


@pytest.mark.parametrize(
    "term", ["(u + 1)**200", "(u + 1)**40", "(abs(u) + 1)**200*u", "1e30*abs(u)**2*u", "exp(90*u)"]
)
def test_a_residual_that_would_overflow_the_step_count_is_rejected(term, tmp_path):
    with pytest.raises(InputError, match="equation.residual.*limit is 1e.07"):
        fit_packet(term, tmp_path)


def test_an_overflow_during_training_is_a_training_error(tmp_path):
    with pytest.raises(TrainingError, match="equation.residual"):
        fit_packet("(u_x + 1)**100", tmp_path)


def test_a_large_linear_term_is_not_rejected():
    assert build_problem("equation=rogue_wave", "equation.residual=I*u_y + u_xx + abs(u)**2*u + 1e12*u").equation
