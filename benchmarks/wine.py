"""Training in a Windows Python under Wine, timed in turns with the same on Linux.

python -m benchmarks.wine
"""

import argparse
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks import tasks
from benchmarks.agreement import compare_losses
from benchmarks.contenders import Contender, environment
from benchmarks.race import Race, Table
from benchmarks.workloads import CPU
from xpmlp.machine import default_threads

WORKLOADS = [workload for workload in CPU if workload.name in ("tiny", "mnist")]
TARGET = 1.15
WINE = Path(__file__).parents[1] / "ci" / "wine"


class UnderWine(Contender):
    """xpmlp in a Windows process, which takes tasks on stdin and answers on stdout."""

    column = "Wine"

    def run(self, task: Callable, *arguments: object):
        if not self._process:
            command = [WINE, "-c", "from benchmarks.wine import serve; serve()"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._process = subprocess.Popen(command, env=environment(self.threads), **pipes)
        call = task, self.library, tuple(self.settings.items()), *arguments
        pickle.dump(call, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def __str__(self) -> str:
        return f"{super().__str__()}, Wine"

    def stop(self) -> None:
        if self._process:
            self._process.communicate()
            self._process = None


def serve() -> None:
    while sys.stdin.buffer.peek():
        task, *arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(task(*arguments), sys.stdout.buffer)
        sys.stdout.buffer.flush()


def report(race: Race) -> None:
    """Print the times, and fail if the two systems do not reach the same loss."""
    table = Table("Linux and Wine, µs a step", race, WORKLOADS)
    for workload in WORKLOADS:
        note, faults = compare_losses(workload, race.contenders[0], race.contenders[1:])
        if faults:
            sys.exit(faults[0])
        table.add(str(workload), race.best(tasks.time_fit, workload), workload.steps, note)
    worst = max(table.ratios)
    verdict = "met" if worst <= TARGET else "missed"
    print(f"Wine takes up to {worst:.2f}x as long. The target of {TARGET}x is {verdict}.")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.wine", description=__doc__)
    parser.add_argument("--rounds", type=int, default=10, help="timings of each; the best counts")
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of a timed fit")
    parser.add_argument("--threads", type=int, default=default_threads())
    options = parser.parse_args()
    field = [kind("xpmlp", options.threads, engine="compiled") for kind in (Contender, UnderWine)]
    try:
        report(Race(field, options.rounds, options.seconds))
    finally:
        for contender in field:
            contender.stop()


if __name__ == "__main__":
    main()
