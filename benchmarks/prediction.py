"""Prediction speed, from a NumPy array to probabilities: for one row, and for many."""

from collections.abc import Sequence

from benchmarks import tasks
from benchmarks.race import Race, Table
from benchmarks.workloads import Workload


def report(workloads: Sequence[Workload], race: Race) -> None:
    table = Table("Prediction, µs a call", race)
    for workload in workloads:
        for rows in (1, workload.rows):
            best = race.best(tasks.time_predict, workload, rows)
            table.add(f"{workload.name:8}{rows:,} row{'s' * (rows > 1)}", best)
