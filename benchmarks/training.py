"""Training speed, and the check that every library is doing the same work."""

from collections.abc import Sequence
from statistics import geometric_mean

from benchmarks import tasks
from benchmarks.contenders import Contender
from benchmarks.peak import peak_flops
from benchmarks.race import Race, Table
from benchmarks.workloads import Workload

TOLERANCE = 1e-3
LEAST_CHANGE = 30 * TOLERANCE
"""A loss that had hardly moved would agree whatever a library did."""


def report(title: str, workloads: Sequence[Workload], race: Race) -> list[str]:
    """Print the table, and return what is wrong with the losses."""
    table, faults = Table(f"{title}, µs a step", race), []
    ours, *peers = race.contenders
    peak = 0.0
    for workload in workloads:
        notes = []
        if peers:
            gap, found = compare_losses(workload, ours, peers)
            faults += found
            notes.append(f"losses within {gap:.0e}")
        best = race.best(tasks.time_fit, workload)
        flops = workload.flops * workload.steps / best["xpmlp"][0]
        notes.append(f"{flops / 1e9:,.1f} GFLOP/s")
        if not ours.settings.get("gpu"):
            # A peak taken while the machine was busy would flatter, so the highest so far counts.
            peak = max(peak, peak_flops(ours.threads))
            notes[-1] += f" = {flops / peak:.0%} of a peak of {peak / 1e9:.0f}"
        table.add(str(workload), best, workload.steps, "; ".join(notes))
    if table.ratios:
        mean, least = geometric_mean(table.ratios), min(table.ratios)
        print(f"Over the fastest peer: geometric mean {mean:.2f}x, minimum {least:.2f}x")
    return faults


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
        if not gaps[-1] <= TOLERANCE:
            faults.append(f"{workload.name}: {peer} reached a loss of {loss}, and xpmlp {expected}")
    return max(gaps), faults
