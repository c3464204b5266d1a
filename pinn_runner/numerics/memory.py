"""The memory available to this process, so that a job that cannot fit is refused before it allocates anything."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pinn_runner.errors import InputError

_CGROUP_MEMBERSHIP, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# Bytes that the libraries use before any fit: resident, and of address space, which `ulimit -v` limits.
_LIBRARIES_RESIDENT, _LIBRARIES_MAPPED = 0.5e9, 4e9


def get_available_bytes() -> float:
    if os.name != "posix":
        return math.inf
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") - _LIBRARIES_RESIDENT]
    for path in _find_cgroup_limit_files():
        with suppress(OSError, ValueError):  # no such group, or "max"
            limits.append(int(path.read_text()) - _LIBRARIES_RESIDENT)
    if (soft_limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(
            max(soft_limit - _LIBRARIES_MAPPED, soft_limit / 4)
        )  # a build of torch without CUDA maps far less
    return min(limits)


def _find_cgroup_limit_files() -> Iterator[Path]:
    """The files of this process's cgroup and of each ancestor, as all limits apply. A container may mount only some."""
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else []:
        _, controllers, name = line.split(":", 2)
        cgroup = Path(name.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            if not controllers:  # v2
                yield _CGROUP_ROOT / directory / "memory.max"
            elif "memory" in controllers.split(","):  # v1
                yield _CGROUP_ROOT / controllers / directory / "memory.limit_in_bytes"


def require_memory(required_bytes: dict[str, float]) -> None:
    """`required_bytes` is keyed by the setting that causes each allocation."""
    total, available = sum(required_bytes.values()), get_available_bytes()
    if total > available:
        raise InputError(
            f"this fit would need about {total / 1e9:,.1f} GB of memory, and {available / 1e9:.1f} GB are available: "
            f"reduce {max(required_bytes, key=required_bytes.__getitem__)}"
        )
