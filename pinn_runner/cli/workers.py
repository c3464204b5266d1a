"""The setup of a parallel launcher's worker process for one job: its signal handlers and its GPU."""

import _thread
import itertools
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pinn_runner.cli import internals

_POLL_INTERVAL_SECONDS = 0.5


class RequeueFailed(KeyboardInterrupt):
    """submitit stopped the job and did not requeue it. Not an `Exception`, so no fallback in a solver catches it."""


@contextmanager
def watch_stop_file(stop_file: Path) -> Iterator[None]:
    """Raise `KeyboardInterrupt` once `stop_file` exists: submitit's workers outlive the command and ignore SIGTERM."""
    is_done = threading.Event()

    def poll_stop_file() -> None:
        while not is_done.wait(_POLL_INTERVAL_SECONDS):
            if stop_file.exists():
                return _thread.interrupt_main()
        return None

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=poll_stop_file, daemon=True).start()
    try:
        yield
    finally:
        is_done.set()


def wrap_preemption_handler() -> None:
    """submitit's handler requeues the job and raises `SystemExit`. Convert its other exceptions to `RequeueFailed`."""
    requeue = signal.getsignal(signal_number := internals.get_preemption_signal())
    assert callable(requeue)

    def handle_signal(*_: object) -> None:
        try:
            requeue(signal_number, None)
        except Exception as error:  # `max_num_timeout` is exhausted, or `scontrol requeue` failed
            raise RequeueFailed(str(error)) from error

    signal.signal(signal_number, handle_signal)


def restore_visible_gpus(cuda_visible_devices: str | None) -> None:
    """submitit's local executor overwrites CUDA_VISIBLE_DEVICES. Call this before CUDA is initialized."""
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    if cuda_visible_devices is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = cuda_visible_devices


@contextmanager
def acquire_worker_index(lock_directory: Path) -> Iterator[int]:
    """The lowest index that no running job holds. Unlike job numbers, these stay balanced modulo the GPU count."""
    for index in itertools.count():
        with suppress(Timeout):
            lock = FileLock(lock_directory / f"worker-{index}.lock").acquire(timeout=0)
            break
    with lock:
        yield index
