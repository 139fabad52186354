"""Training from a file that is read by windows, and on two processes. It runs on Linux.

python -m benchmarks.large                       a file of 4 GB, in the temporary folder
python -m benchmarks.large --gigabytes 0.5 --rounds 1
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

import xpmlp
from benchmarks.workloads import CPU, Problem, Workload

WORKLOADS = {workload.name: workload for workload in CPU}
STREAMED, SHARED = WORKLOADS["mnist"], WORKLOADS["wide"]
FILE_EPOCHS, SHARED_EPOCHS = 2, 25
LEAST_SPEED, MOST_MEGABYTES, LEAST_GAIN = 0.8, 500, 1.7


def report(rounds: int, gigabytes: float = 4.0) -> None:
    report_file(rounds, gigabytes)
    report_ranks(rounds)


def report_file(rounds: int, gigabytes: float) -> None:
    rows = int(gigabytes * 1e9) // (4 * STREAMED.sizes[0])
    with TemporaryDirectory() as folder:
        _write(Path(folder), rows)
        cases = {"memory": (rows, None), "file": (rows, "r"), "tenth": (rows // 10, "r")}
        calls = {name: f"time_file({folder!r}, *{case})" for name, case in cases.items()}
        runs = [{name: _run(call) for name, call in calls.items()} for _ in range(rounds)]
    seconds = {name: min(run[name][0] for run in runs) for name in cases}
    peaks = {name: max(run[name][1] for run in runs) for name in cases}

    print(f"\n{f'{STREAMED}, {FILE_EPOCHS} epochs':44}{'s':>9}{'peak MB':>9}")
    labels = "in memory", "mapped, from a warm page cache", "mapped"
    for (name, (n_rows, _)), label in zip(cases.items(), labels, strict=True):
        size = f"{gigabytes * n_rows / rows:.2g} GB {label}"
        print(f"{size:44}{seconds[name]:9.2f}{peaks[name]:9,.0f}")
    speed = seconds["memory"] / seconds["file"]
    print(f"The file trains at {speed:.0%} of in-memory speed (target {LEAST_SPEED:.0%}),", end=" ")
    print(f"in {peaks['file']:.0f} MB (target under {MOST_MEGABYTES}).")
    print(f"Ten times the rows take {seconds['file'] / seconds['tenth']:.1f}x the time", end=" ")
    print(f"and {peaks['file'] / peaks['tenth']:.2f}x the memory.", flush=True)


def report_ranks(rounds: int) -> None:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    runs = [[_run("time_ranks()", mpiexec, "-n", n) for n in "12"] for _ in range(rounds)]
    (one, alone), (two, together) = map(min, zip(*runs, strict=True))

    print(f"\n{f'{SHARED}, one thread a rank':54}{'ms a step':>9}{'loss':>9}")
    for label, seconds, loss in ("one rank", one, alone), ("two ranks", two, together):
        print(f"{label:54}{seconds / SHARED_EPOCHS / SHARED.steps * 1e3:9.1f}{loss:9.3f}")
    print(f"Two ranks are {one / two:.2f}x as fast (target {LEAST_GAIN}x).", flush=True)


def time_file(folder: str, rows: int, mode: str | None) -> None:
    x, y = (np.load(Path(folder, f"{name}.npy"), mmap_mode=mode)[:rows] for name in "xy")
    seconds, _ = _time_fit(STREAMED, x, y, FILE_EPOCHS)
    # The most that was ever resident, pages of the file included.
    peak = re.search(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())
    print(json.dumps([seconds, int(peak[1]) * 1024 / 1e6]))


def time_ranks() -> None:
    from mpi4py.MPI import COMM_WORLD as comm

    problem = Problem(SHARED)
    x, y = (np.array_split(array, comm.size)[comm.rank] for array in (problem.x, problem.y))
    figures = comm.gather(_time_fit(SHARED, x, y, SHARED_EPOCHS, n_threads=1, comm=comm))
    if not comm.rank:
        print(json.dumps(max(figures)))


def _time_fit(workload: Workload, x, y, epochs: int, n_threads=None, comm=None):
    """The seconds of a whole call of `fit`, checks on the data included, and its last loss."""
    optimizer, size = xpmlp.Adam(workload.learning_rate), workload.batch_size
    for rows, length in (np.s_[: 2 * size], 1), (np.s_[:], epochs):  # The first is to compile.
        net = xpmlp.MLP(
            workload.sizes, loss="cross_entropy", seed=0, engine="compiled", n_threads=n_threads
        )
        options = {"optimizer": optimizer, "batch_size": size, "progress": False, "comm": comm}
        began = perf_counter()
        history = net.fit(x[rows], y[rows], epochs=length, **options)
    return perf_counter() - began, history.loss[-1]


def _write(folder: Path, rows: int) -> None:
    """One problem's rows, over and over."""
    problem = Problem(replace(STREAMED, rows=min(rows, 10**5)))
    np.save(folder / "y.npy", np.resize(problem.y, rows))
    x = np.lib.format.open_memmap(folder / "x.npy", "w+", "float32", (rows, STREAMED.sizes[0]))
    for start in range(0, rows, len(problem.x)):
        x[start : start + len(problem.x)] = problem.x[: rows - start]
    x.flush()


def _run(call: str, *launcher: str) -> list[float]:
    """Each timing has a process of its own, so that its memory is its own."""
    command = [*launcher, sys.executable, "-c", f"from benchmarks import large; large.{call}"]
    settings = os.environ | ({"OMP_NUM_THREADS": "1"} if launcher else {})
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1], env=settings))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3, help="timings of each; the best counts")
    parser.add_argument("--gigabytes", type=float, default=4.0, help="the size of the file")
    report(**vars(parser.parse_args()))
