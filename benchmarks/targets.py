"""What xpmlp should show, printed beside what it did."""

from dataclasses import dataclass, field, replace
from statistics import geometric_mean

from benchmarks import tasks
from benchmarks.race import Race
from benchmarks.workloads import Workload

MOST_TINY_MICROSECONDS = 8.0
LEAST_SHARE_OF_PRODUCTS = 0.9


@dataclass(frozen=True)
class Targets:
    """The least leads over the fastest peer, and the least shares of the processor's peak."""

    mean: float | None = None
    minimum: float | None = None
    leads: dict[str, float] = field(default_factory=dict)
    shares: dict[str, float] = field(default_factory=dict)

    def report(self, leads: dict[str, float], shares: dict[str, float] | None = None) -> None:
        """Both are by the names of workloads."""
        if leads and not self.leads:
            show(f"geometric mean of {len(leads)}", geometric_mean(leads.values()), self.mean)
            show(f"minimum, on {min(leads, key=leads.get)}", min(leads.values()), self.minimum)
        for name in filter(self.leads.get, leads):
            show(name, leads[name], self.leads[name])
        for name in filter(self.shares.get, shares or {}):
            show(f"{name}, share of the peak", shares[name], self.shares[name], "{:.1%}")


def report_for_an_h100(times: dict[Workload, float], race: Race) -> None:
    """`times` are xpmlp's seconds an epoch."""
    for workload, seconds in times.items():
        if workload.name == "tiny":
            step = seconds / workload.steps * 1e6
            show("tiny, a step", step, MOST_TINY_MICROSECONDS, "{:.1f} µs", upper=True)
        if workload.name == "big":
            alone = replace(race, contenders=race.contenders[:1])
            floor, _ = alone.best(tasks.time_products, workload)["xpmlp"]
            rate = workload.flops * workload.steps / floor / 1e12
            label = f"big, share of its products' {rate:.0f} TFLOP/s"
            show(label, floor / seconds, LEAST_SHARE_OF_PRODUCTS, "{:.1%}")


def show(
    label: str, value: float, target: float | None, form: str = "{:.2f}x", *, upper: bool = False
) -> None:
    line = f"  {label:38}{form.format(value):>12}"
    if target is not None:
        met, word = (value < target, "under") if upper else (value >= target, "at least")
        line += f"  {'met' if met else 'MISSED':8}{word} {form.format(target)}"
    print(line, flush=True)
