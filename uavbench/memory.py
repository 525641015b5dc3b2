"""How much main memory is spare, and allocator settings for loops that reallocate the same large arrays."""

import ctypes
import functools
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
RESERVED_SHARE = 0.35  # of the memory, which caches leave to everything else
CGROUP_ROOT, CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def get_spare_bytes() -> int:
    """Return how much a cache may still allocate, within the machine's memory and any container's or SLURM job's."""
    import psutil

    machine = psutil.virtual_memory()
    limits = [(machine.total, machine.total - machine.available), *_read_cgroup_limits()]
    return int(min(limit * (1 - RESERVED_SHARE) - used for limit, used in limits))


def _read_cgroup_limits() -> Iterator[tuple[int, int]]:
    """Yield the limit and the anonymous memory of each cgroup, of version 1 or 2, that limits this process."""
    if not CGROUP_MEMBERSHIP.exists():
        return
    for line in CGROUP_MEMBERSHIP.read_text(encoding="utf-8").splitlines():
        _, controllers, name = line.split(":", 2)
        limit_file, usage_key = ("memory.limit_in_bytes", "total_rss") if controllers else ("memory.max", "anon")
        group = Path(name.lstrip("/"))
        for ancestor in (group, *group.parents) if controllers in ("", "memory") else ():
            directory = CGROUP_ROOT / controllers / ancestor
            with suppress(OSError, ValueError, KeyError):  # no such group here, or a limit of "max"
                limit = int((directory / limit_file).read_bytes())
                words = (directory / "memory.stat").read_text(encoding="ascii").split()
                yield limit, int(dict(zip(words[::2], words[1::2]))[usage_key])


@functools.cache
def reuse_freed_memory() -> None:
    """Make glibc keep freed blocks. By default it returns them, and every step page-faults its arrays in again."""
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 1 << 28)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
