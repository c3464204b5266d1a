"""Selects the device on which a run trains, and describes the hardware."""

import os
import platform
import re
import sys
from contextvars import ContextVar
from pathlib import Path

import torch

from pinn_runner.config.schema import Config
from pinn_runner.errors import InputError
from pinn_runner.runs.models import build_settings

CPU = torch.device("cpu")
# Distinct for the jobs that run concurrently on this machine. Unset, a run takes torch's current GPU.
worker_index: ContextVar[int | None] = ContextVar("worker_index", default=None)


def select_device(config: Config, sample_count: int) -> torch.device:
    """`config` must come from `select_model`."""
    if config.device.name == "cpu" or config.device.name == "auto" and not _is_gpu_faster(config, sample_count):
        return CPU
    if not torch.cuda.is_available():
        raise InputError("device=cuda, but torch finds no CUDA GPU on this machine; use device=cpu")
    try:
        if (gpu_index := _get_gpu_index()) is not None:
            torch.cuda.set_device(gpu_index)
        _run_test_kernel()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        cause = f"torch {torch.__version__} cannot compute on this GPU ({reason})"
        if config.device.name == "cuda":
            raise InputError(f"{cause}; use device=cpu, or install a torch built for this GPU") from error
        print(f"{cause}, so the run uses the CPU", file=sys.stderr)
        return CPU
    return torch.device("cuda")


def _get_gpu_index() -> int | None:
    """Among the GPUs in CUDA_VISIBLE_DEVICES, which are the ones that torch counts."""
    return None if (index := worker_index.get()) is None else index % torch.cuda.device_count()


def _is_gpu_faster(config: Config, sample_count: int) -> bool:
    settings = build_settings(config)
    return (
        settings.should_use_gpu(sample_count, float("inf"))  # first, because initializing CUDA is slow
        and torch.cuda.is_available()
        and settings.should_use_gpu(sample_count, torch.cuda.get_device_properties(_get_gpu_index()).total_memory)
    )


def _run_test_kernel() -> None:
    """A GPU that is too old for this build of torch counts as available, and fails at its first kernel."""
    torch.ones(1, device="cuda").add(1).item()


def get_device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


def describe_hardware(device: torch.device, thread_count: int) -> dict[str, str | int | None]:
    match = re.search(r"model name\s*: *(.*\S)", Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else "")
    cpu_name = match[1] if match else platform.processor() or platform.machine()
    return {"cpu": cpu_name, "cores": os.cpu_count(), "threads": thread_count, "device": get_device_name(device)}
