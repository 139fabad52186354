"""How many CPUs and how much memory this process may use."""

import math
import os
from functools import cache
from pathlib import Path

from xpmlp.system import physical_memory, usable_cpus

CONTROL_GROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def default_threads() -> int:
    """The CPUs that this process may use, or `OMP_NUM_THREADS` if that is fewer."""
    limits = [usable_cpus()]
    quotas = _limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    limits += [math.ceil(quota / period) for quota, period in quotas]
    # OpenMP allows a list, such as "4,2", whose first entry is for the outermost threads.
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        limits.append(int(asked))
    return min(limits)


def memory_bytes() -> int:
    """The machine's memory, or the container's share of it."""
    shares = _limits("memory", "memory.max", "memory.limit_in_bytes")
    return min((physical_memory(), *(share for (share,) in shares)))


@cache
def _limits(controller: str, *files: str) -> list[list[int]]:
    """The numbers in each control group that sets a limit. Versions 1 and 2 differ in `files`."""
    found = [
        [word for name in files for word in _read(group / name).split()]
        for group in _groups(controller)
    ]
    # "max" and "-1" both mean that there is no limit.
    return [list(map(int, words)) for words in found if words and all(map(str.isdecimal, words))]


def _groups(controller: str) -> list[Path]:
    """This process's groups and those above them, whose limits bind it too."""
    groups = []
    for line in _read(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = CONTROL_GROUPS / controller if controllers else CONTROL_GROUPS
            own = Path(path.lstrip("/"))
            groups += [root / group for group in (own, *own.parents)]
    return groups


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
