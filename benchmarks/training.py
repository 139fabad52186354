"""Training speed, and the check that every library is doing the same work."""

import traceback
from collections.abc import Sequence
from dataclasses import replace
from statistics import geometric_mean

from benchmarks import targets, tasks
from benchmarks.contenders import Contender, Failure
from benchmarks.peak import peak_flops
from benchmarks.race import Race, Table
from benchmarks.workloads import Workload

TOLERANCES = {None: 1e-3, "tf32": 3e-3, "bfloat16": 1e-2}
LEAST_CHANGE = 0.03
"""A loss that had hardly moved would agree whatever a library did."""


def report(title: str, workloads: Sequence[Workload], race: Race) -> list[str]:
    """Print the table, and return a line for each loss that differs and each failure."""
    table, faults, times = Table(f"{title}, µs a step", race), [], {}
    ours, peak = race.contenders[0], 0.0
    for workload in workloads:
        best, notes = _measure(workload, race, faults)
        if not best:
            continue
        times[workload] = best["xpmlp"][0]
        flops = workload.flops * workload.steps / times[workload]
        notes.append(f"{flops / 1e9:,.1f} GFLOP/s")
        if not ours.settings.get("gpu"):
            # A peak taken while the machine was busy would flatter, so the highest so far counts.
            peak = max(peak, peak_flops(ours.threads))
            notes[-1] += f" = {flops / peak:.0%} of a peak of {peak / 1e9:.0f}"
        table.add(str(workload), best, workload.steps, "; ".join(notes))
    if ours.settings.get("gpu"):
        try:
            targets.report(times, table.ratios, race)
        except Failure as failure:
            faults.append(f"products alone: {failure}")
    elif table.ratios:
        mean, least = geometric_mean(table.ratios), min(table.ratios)
        print(f"Over the fastest peer: geometric mean {mean:.2f}x, minimum {least:.2f}x")
    return faults


def _measure(workload: Workload, race: Race, faults: list[str]) -> tuple[dict, list[str]]:
    """The best times and notes on them, without any peer that fails. This adds to `faults`."""
    ours, *peers = race.contenders
    try:
        gap, found = compare_losses(workload, ours, peers) if peers else (0.0, [])
        best = race.best(tasks.time_fit, workload)
    except Failure as failure:
        traceback.print_exception(failure.__cause__)
        faults.append(f"{workload.name}: {failure}")
        if failure.contender is ours:
            return {}, []
        rest = [c for c in race.contenders if c is not failure.contender]
        return _measure(workload, replace(race, contenders=rest), faults)
    faults += found
    return best, [f"losses within {gap:.0e}"] if peers else []


def compare_losses(
    workload: Workload, ours: Contender, peers: Sequence[Contender]
) -> tuple[float, list[str]]:
    """The largest relative gap in loss after the same training, and a line for each fault."""
    # Training magnifies small differences, such as rounding and where PyTorch adds Adam's eps.
    # So take few steps: four at least, and then only as many as it takes to move the loss.
    workload = workload.cut_to(steps=4)
    start, faults = ours.run(tasks.loss_after, workload, 0), []
    for epochs in (-(-4 // workload.steps) << i for i in range(10)):
        expected = ours.run(tasks.loss_after, workload, epochs)
        if abs(expected / start - 1) >= LEAST_CHANGE:
            break
    else:
        faults.append(f"{workload.name}: the loss only went from {start} to {expected}")
    gaps = []
    for peer in peers:
        loss = peer.run(tasks.loss_after, workload, epochs)
        gaps.append(abs(loss / expected - 1))
        if not gaps[-1] <= TOLERANCES[ours.settings.get("precision")]:
            faults.append(f"{workload.name}: {peer} reached a loss of {loss}, and xpmlp {expected}")
    return max(gaps), faults
