"""Training speed, beside the peers and the processor's peak."""

import traceback
from collections.abc import Sequence

from benchmarks import tasks
from benchmarks.agreement import compare_losses
from benchmarks.contenders import Failure
from benchmarks.models import expresses
from benchmarks.peak import peak_flops
from benchmarks.race import Best, Race, Table
from benchmarks.targets import Targets, report_for_an_h100
from benchmarks.workloads import Workload


def report(title: str, workloads: Sequence[Workload], race: Race, targets: Targets) -> list[str]:
    """Print the table, and return a line for each loss that differs and each failure."""
    table, ours = Table(f"{title}, µs a step", race, workloads), race.contenders[0]
    faults, times, leads, rates, peak = [], {}, {}, {}, 0.0
    for workload in workloads:
        able = race.among(lambda peer, workload=workload: expresses(peer.library, workload))
        best, notes = _measure(workload, able, faults)
        if not best:
            continue
        times[workload] = best["xpmlp"][0]
        rates[workload.name] = rate = workload.flops * workload.steps / times[workload]
        notes.append(f"{rate / 1e9:,.1f} GFLOP/s")
        if not (ours.settings.get("gpu") or ours.settings.get("precision")):
            # A peak taken while the machine was busy would flatter, so the highest so far counts.
            peak = max(peak, peak_flops(ours.threads, workload.dtype, ours.held))
            notes[-1] += f" = {rate / peak:.0%} of a peak of {peak / 1e9:.0f}"
            notes += _above_the_peak(workload, best, peak)
        table.add(str(workload), best, workload.steps, "; ".join([workload.formulas, *notes]))
        if len(best) > 1:
            leads[workload.name] = table.ratios[-1]
    targets.report(leads, {name: rate / peak for name, rate in rates.items() if peak})
    if ours.settings.get("gpu"):
        try:
            report_for_an_h100(times, race)
        except Failure as failure:
            faults.append(f"products alone: {failure}")
    return faults


def _measure(workload: Workload, race: Race, faults: list[str]) -> tuple[Best, list[str]]:
    """The best times and notes on them, without any peer that fails. This adds to `faults`."""
    ours, *peers = race.contenders
    try:
        note, found = compare_losses(workload, ours, peers) if peers else ("", [])
        best = race.best(tasks.time_fit, workload)
    except Failure as failure:
        traceback.print_exception(failure.__cause__)
        faults.append(f"{workload.name}: {failure}")
        failed = failure.contender
        if failed is ours:
            return {}, []
        return _measure(workload, race.among(lambda peer: peer is not failed), faults)
    faults += found
    return best, [note] if peers else []


def _above_the_peak(workload: Workload, best: Best, peak: float) -> list[str]:
    """Whoever is has not been held to AVX2, unless the machine was busy during the peak."""
    floor = workload.flops * workload.steps / peak
    return [f"{column} is ABOVE THE PEAK" for column, (t, _) in best.items() if t < floor]
