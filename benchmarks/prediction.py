"""Prediction speed, from a NumPy array to probabilities: for one row, and for a million."""

from collections.abc import Sequence

import numpy as np

from benchmarks import tasks
from benchmarks.contenders import BLOCKS, Contender
from benchmarks.race import Race, Table
from benchmarks.targets import Targets
from benchmarks.workloads import Workload

MOST_INPUT_BYTES = 2**32


def report_one_row(workloads: Sequence[Workload], race: Race, targets: Targets) -> list[str]:
    race = race.among(lambda peer: peer.settings["block"] == BLOCKS[0])
    table, faults = Table("Predicting one row, µs", race), []
    for workload in workloads:
        faults += _disagreements(workload, 1, race.contenders)
        table.add(str(workload), race.best(tasks.time_predict, workload, 1))
    targets.report({w.name: ratio for w, ratio in zip(workloads, table.ratios, strict=False)})
    return faults


def report_a_million(workloads: Sequence[Workload], race: Race, targets: Targets) -> list[str]:
    """A heat on the workload's own rows picks each library's settings."""
    table, faults = Table("Predicting a million rows, µs", race), []
    for workload in workloads:
        heat = race.best(tasks.time_predict, workload, workload.rows)
        chosen = [c for c in race.contenders if c is heat[c.column][1]]
        faults += _disagreements(workload, workload.rows, chosen)
        rows = min(10**6, MOST_INPUT_BYTES // (4 * workload.sizes[0]))
        results = {c: _in_a_new_process(c, workload, rows, race) for c in chosen}
        best = {c.column: (seconds, c) for c, (seconds, _) in results.items()}
        memory = ", ".join(f"{c.column} {used / 1e6:,.0f}" for c, (_, used) in results.items())
        output = 4 * rows * workload.sizes[-1] / 1e6
        note = f"MB beyond the input, of which {output:.0f} are the output: {memory}"
        table.add(f"{workload.name:8}{rows:,} rows", best, note=note)
    targets.report({w.name: ratio for w, ratio in zip(workloads, table.ratios, strict=False)})
    return faults


def _in_a_new_process(c: Contender, workload: Workload, rows: int, race: Race) -> tuple[float, int]:
    c.stop()
    # On a virtual machine, the first few outputs may be on pages that the host has yet to supply.
    return c.run(tasks.predict_many, workload, rows, 3 * race.rounds, 50 * race.seconds)


def _disagreements(workload: Workload, rows: int, field: list[Contender]) -> list[str]:
    expected, *others = (c.run(tasks.prediction, workload, rows) for c in field)
    return [
        f"{workload.name}: {peer} predicts otherwise"
        for peer, a in zip(field[1:], others, strict=True)
        if not np.allclose(a, expected, rtol=1e-3, atol=1e-6)
    ]
