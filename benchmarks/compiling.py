"""What a new process pays once: the import, and compilation with and without the disk cache."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.race import Race
from benchmarks.workloads import Workload

IMPORT = """
from time import perf_counter
began = perf_counter()
import xpmlp
print(perf_counter() - began)
"""
# The first fit less the second, so loading llvmlite counts too.
COMPILE = """
from benchmarks.tasks import time_fit
from benchmarks.workloads import Workload
first, second = (time_fit("xpmlp", (("engine", {engine!r}),), {workload!r}, 1) for _ in range(2))
print(first - second)
"""


def report(workloads: Sequence[Workload], race: Race) -> None:
    engine, rounds = race.contenders[0].settings["engine"], race.rounds
    print(f"\nimport xpmlp, NumPy included: {min(_seconds(IMPORT) for _ in range(rounds)):.3f} s")
    print(f"{'Compilation, s':40}{'cold':>9}{'cached':>9}")
    for workload in workloads:
        # A long fit would bury the difference in noise.
        code = COMPILE.format(engine=engine, workload=workload.cut_to(steps=2))
        cold, cached = zip(*(_cold_and_cached(code) for _ in range(rounds)), strict=True)
        # Noise in the second fit makes a difference too small, so the least would flatter.
        print(f"{workload!s:40}{median(cold):9.3f}{median(cached):9.3f}", flush=True)


def _cold_and_cached(code: str) -> tuple[float, float]:
    with TemporaryDirectory() as cache:
        return _seconds(code, XPMLP_CACHE_DIR=cache), _seconds(code, XPMLP_CACHE_DIR=cache)


def _seconds(code: str, **variables: str) -> float:
    command, root = [sys.executable, "-c", code], Path(__file__).parents[1]
    return float(subprocess.check_output(command, cwd=root, env=os.environ | variables))
