import os
import subprocess
from pathlib import Path

import pytest
from cli_support import SHORT_RUN, TRAIN

from pinn_runner.cli.workers import acquire_worker_index

# A Hydra callback runs in the worker. It mocks the GPUs in CUDA_VISIBLE_DEVICES, and logs the one that is selected.
CALLBACK = """
import os, time
from pathlib import Path
from hydra.experimental.callback import Callback

def list_gpus():
    return [name for name in os.getenv("CUDA_VISIBLE_DEVICES", "0,1").split(",") if name]

def log_gpu(index):
    Path(f"gpu-{list_gpus()[index]}-{os.getpid()}").touch()
    for _ in range(1200):  # keeps the two jobs concurrent
        if len(list(Path().glob("gpu-*"))) == 2:
            break
        time.sleep(0.1)
    raise RuntimeError("mock GPU")

class MockGpus(Callback):
    def on_job_start(self, **_):
        import torch

        torch.cuda.is_available = lambda: bool(list_gpus())
        torch.cuda.device_count = lambda: len(list_gpus())
        torch.cuda.set_device = log_gpu
"""


@pytest.mark.parametrize(
    ("launcher", "environment", "expected"),
    [
        ("joblib", {"CUDA_VISIBLE_DEVICES": "3,5"}, ["3", "5"]),
        ("submitit_local", {"CUDA_VISIBLE_DEVICES": "3,5"}, ["3", "5"]),
        ("submitit_local", {}, ["0", "1"]),
    ],
)
def test_concurrent_jobs_take_different_visible_gpus(launcher, environment, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    Path("gpu_callback.py").write_text(CALLBACK)
    command = [*TRAIN, "-m", "seed=0,1", *SHORT_RUN, "device=cuda", f"hydra/launcher={launcher}"]
    command.append("+hydra.callbacks.gpus._target_=gpu_callback.MockGpus")
    subprocess.run(command, env=os.environ | environment | {"LOKY_MAX_CPU_COUNT": "2"}, timeout=600)
    assert sorted(path.name.split("-")[1] for path in Path().glob("gpu-*")) == expected


def test_a_new_job_takes_the_index_of_the_job_that_ended(tmp_path):
    with acquire_worker_index(tmp_path) as first:
        with acquire_worker_index(tmp_path) as second:
            assert (first, second) == (0, 1)
        with acquire_worker_index(tmp_path) as third:
            assert third == 1
