"""The check that every library is doing the same work: four steps must give the same loss.

Training magnifies differences in rounding, which is why the steps are few. A loss that had
hardly moved would agree whatever a library did, so a gap must be small beside its change too.
"""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from benchmarks import tasks
from benchmarks.contenders import Contender
from benchmarks.workloads import Workload

STEPS = 4
TOLERANCES = {None: 1e-3, "tf32": 3e-3, "bfloat16": 1e-2}
"""Of the loss; and of its change, thirty times this."""
ROUNDING = {"float32": 1e-6, "float64": 1e-12}


def compare_losses(
    workload: Workload, ours: Contender, peers: Sequence[Contender]
) -> tuple[str, list[str]]:
    """A note on how well the losses agree, and a line for each that does not."""
    # Each library has masks of its own. At this rate it still draws them, and they drop nothing.
    short = replace(workload.cut_to(STEPS), dropout=workload.dropout and 1e-15)
    epochs, rounding = -(-STEPS // short.steps), ROUNDING[workload.dtype]
    # Nothing is timed here, and everyone compiles, so they share the processor's cores.
    with ThreadPoolExecutor(1 if ours.settings.get("gpu") else os.cpu_count()) as pool:
        losses = list(pool.map(lambda c: c.run(tasks.loss_after, short, epochs), [ours, *peers]))
    expected, start = losses.pop(0), ours.run(tasks.loss_after, short, 0)
    change, gaps = abs(expected - start), [abs(loss - expected) for loss in losses]
    tolerance = TOLERANCES[ours.settings.get("precision")]
    allowed = tolerance * min(expected, 30 * change) + rounding * expected
    if not max(gaps) <= allowed:
        # In a chaotic network, xpmlp itself ends elsewhere if it starts a rounding error away.
        nudged = (ours.run(tasks.loss_after, short, epochs, n * rounding) for n in (1, 2, 3))
        allowed += 10 * max(abs(loss - expected) for loss in nudged)
    faults = [
        f"{workload.name}: from a loss of {start}, {peer} reached {loss}, and xpmlp {expected}"
        for peer, loss, gap in zip(peers, losses, gaps, strict=True)
        if not gap <= allowed
    ]
    if allowed > change / 2:
        return "too still or chaotic to compare losses", faults
    return f"losses within {max(gaps) / expected:.0e}", faults
