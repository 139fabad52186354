"""The parts of the benchmark: what each one times, beside whom, and what it should show."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from benchmarks import (
    avx2,
    calls,
    compiling,
    contenders,
    estimators,
    formulas,
    large,
    many,
    prediction,
    reading,
    startup,
    tabular,
    training,
)
from benchmarks.contenders import Contender
from benchmarks.race import Race
from benchmarks.research import layers, steps
from benchmarks.targets import Targets
from benchmarks.workloads import CPU, GPU, Workload, drawn, drawn_large, in_float64, regularised


@dataclass(frozen=True)
class Part:
    report: Callable[[list[Workload], Race], list[str] | None]
    """It prints its tables, and may return a line for each fault."""
    workloads: Callable[[int], Sequence[Workload]] = lambda seed: CPU
    field: Callable[..., list[Contender]] = contenders.trainers
    quick: bool = False
    """Timings are a third as long, and only the fastest peers get them all."""

    def race(self, options: Namespace) -> Race:
        extra = [options.precision] if options.gpu else []
        field = self.field(options.threads, options.engine, *extra)
        seconds = options.seconds / (3 if self.quick else 1)
        race = Race(field, options.rounds, seconds, thorough=not self.quick)
        return race.among(lambda peer: peer.library in options.peers)


def _training(title: str, **targets: object) -> Callable:
    return partial(training.report, title, targets=Targets(**targets))


def _held_to_avx2(workloads: list[Workload], race: Race) -> list[str] | None:
    if avx2.has("avx2"):
        return training.report("Held to AVX2", workloads, race, Targets(mean=2))
    return print("\nThis processor has no AVX2 to be held to.")


def _alone(report: Callable[[int], list[str] | None]) -> Part:
    """For a report that needs only the number of rounds."""
    return Part(lambda _, race: report(race.rounds), lambda seed: ())


CPU_PARTS = {
    "fit": Part(
        _training("Training", mean=2.5, shares=dict.fromkeys(("deep", "mnist", "wide"), 0.85))
    ),
    "drawn": Part(_training("Drawn networks", mean=2.5, minimum=1), drawn, quick=True),
    "float64": Part(
        _training("Drawn, in float64", mean=2), lambda seed: in_float64(drawn(seed)), quick=True
    ),
    "dropout": Part(
        _training("Drawn, with dropout and normalisation", mean=2),
        lambda seed: regularised(drawn(seed)),
        quick=True,
    ),
    "avx2": Part(_held_to_avx2, field=partial(contenders.trainers, held=True)),
    "bfloat16": Part(
        _training("In bfloat16", mean=2, minimum=1.25),
        lambda seed: [*CPU[2:5], *drawn_large(seed)],
        contenders.in_bfloat16,
    ),
    "row": Part(
        partial(prediction.report_one_row, targets=Targets(mean=2, minimum=2)),
        field=contenders.predictors,
        quick=True,
    ),
    "million": Part(
        partial(prediction.report_a_million, targets=Targets(minimum=1)),
        field=contenders.predictors,
        quick=True,
    ),
    "startup": Part(
        lambda _, race: startup.report(race, Targets(leads={"cold": 1, "warm": 3})), lambda seed: ()
    ),
    "loop": Part(
        _training("A loop of your own", leads={"tiny": 3, "mnist": 1.3}),
        lambda seed: [w for w in CPU if w.name in ("tiny", "mnist")],
        partial(contenders.trainers, loop=True),
    ),
    "calls": _alone(calls.report),
    "compiling": Part(compiling.report),
    "layers": Part(layers.report, lambda seed: ()),
    "steps": Part(steps.report, lambda seed: ()),
    "many": Part(many.report, many.jobs),
    "estimators": Part(estimators.report),
    "formulas": Part(formulas.report),
    "tables": _alone(tabular.report),
    "large": _alone(large.report),
    "reading": _alone(reading.report),
}
GPU_PARTS = {
    "fit": Part(
        _training("Training, with an H100's targets", mean=2, minimum=0.95),
        lambda seed: GPU,
        contenders.on_gpu,
    ),
    "many": Part(partial(many.report, minimum=3), lambda seed: many.ON_A_GPU, contenders.on_gpu),
}
