"""What the CUDA engine should show on an H100, printed beside what it did."""

from dataclasses import replace
from statistics import geometric_mean

from benchmarks import tasks
from benchmarks.race import Race
from benchmarks.workloads import GPU, Workload

LEAST_MEAN_LEAD, LEAST_LEAD = 2.0, 0.95
MOST_TINY_MICROSECONDS = 8.0
LEAST_SHARE_OF_PRODUCTS = 0.9


def report(times: dict[Workload, float], ratios: list[float], race: Race) -> None:
    """`times` are xpmlp's seconds an epoch, and `ratios` its leads over the fastest peers."""
    print("\nTargets for an H100")
    if ratios:
        mean, least, of = geometric_mean(ratios), min(ratios), f"{len(ratios)} of {len(GPU)}"
        _line(f"geometric mean lead, {of} workloads", mean, LEAST_MEAN_LEAD, "{:.2f}x")
        _line(f"least lead, {of} workloads", least, LEAST_LEAD, "{:.2f}x")
    for workload, seconds in times.items():
        if workload.name == "tiny":
            step = seconds / workload.steps * 1e6
            _line("tiny, a step", step, MOST_TINY_MICROSECONDS, "{:.1f} µs", upper=True)
        if workload.name == "big":
            alone = replace(race, contenders=race.contenders[:1])
            floor, _ = alone.best(tasks.time_products, workload)["xpmlp"]
            rate = workload.flops * workload.steps / floor / 1e12
            label = f"big, share of its products' {rate:.0f} TFLOP/s"
            _line(label, floor / seconds, LEAST_SHARE_OF_PRODUCTS, "{:.1%}")


def _line(label: str, value: float, target: float, form: str, *, upper: bool = False) -> None:
    met, word = (value < target, "under") if upper else (value >= target, "at least")
    verdict = "met" if met else "MISSED"
    print(f"{label:40}{form.format(value):>9}  {verdict:8}{word} {form.format(target)}", flush=True)
