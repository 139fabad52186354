"""How many CPUs and how much memory this process may use."""

import math
import os
from functools import cache
from pathlib import Path

CONTROL_GROUP = Path("/sys/fs/cgroup")


def default_threads() -> int:
    """The CPUs that this process may use, or `OMP_NUM_THREADS` if that is fewer."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cpus or 1]
    if quota := _container_limit(CONTROL_GROUP / "cpu.max"):
        limits.append(math.ceil(quota[0] / quota[1]))
    # OpenMP allows a list, such as "4,2", whose first entry is for the outermost threads.
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        limits.append(int(asked))
    return min(limits)


def memory_bytes() -> float:
    """The machine's memory, or the container's share of it."""
    if not hasattr(os, "sysconf"):
        return math.inf  # Windows does not overcommit, so there the allocation itself fails.
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min((physical, *_container_limit(CONTROL_GROUP / "memory.max")))


@cache
def _container_limit(file: Path) -> tuple[int, ...]:
    try:
        return tuple(int(word) for word in file.read_text().split())
    except (OSError, ValueError):  # No such file, or the word "max": there is no limit.
        return ()
