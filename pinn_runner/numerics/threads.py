"""Task parallelism on a CPU, as an alternative to torch's parallelism within each operation."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)
_thread_count: ContextVar[int] = ContextVar("thread_count", default=1)


@contextmanager
def use_task_parallelism(is_enabled: bool) -> Iterator[None]:
    """If `is_enabled`, each operation runs on one thread, and `map_in_parallel` gives each thread whole tasks.

    Small operations gain little from more threads, and on a busy machine their barriers slow them a hundredfold. A
    task stays in its core's cache, waits for no other, and has the same rounding for any number of threads.
    """
    thread_count = torch.get_num_threads()
    if not is_enabled or thread_count == 1:
        yield
        return
    torch.set_num_threads(1)
    with ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        token, count_token = _pool.set(pool), _thread_count.set(thread_count)
        try:
            yield
        finally:
            _pool.reset(token)
            _thread_count.reset(count_token)
            torch.set_num_threads(thread_count)


def count_task_threads() -> int:
    return _thread_count.get()


def map_in_parallel[Task, Result](function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Outside `use_task_parallelism`, the tasks run sequentially."""
    pool = _pool.get()
    return list((pool.map if pool and len(tasks) > 1 else map)(function, tasks))
