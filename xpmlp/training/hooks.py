"""What `MLP.fit` can do between epochs: validate, stop early and diagnose."""

import math
from collections import Counter
from contextlib import closing
from typing import Any

import numpy as np

from xpmlp.arrays import Arrays
from xpmlp.backend import to_numpy
from xpmlp.data.feed import Feed, rows_in
from xpmlp.data.opening import Data
from xpmlp.engines import Launcher, trees
from xpmlp.engines.pacing import Waiting
from xpmlp.engines.step import CompiledStep, StepRun
from xpmlp.training.limits import rows_per_step
from xpmlp.training.state import DivergenceError
from xpmlp.training.trainer import Trainer


class Validation:
    """Scores parameters on rows that are held out, with the step `Evaluate`.

    Sample weights must have a mean of 1.
    """

    def __init__(self, step: CompiledStep, data: Data, launcher: Launcher) -> None:
        self._step, self._data, self._launcher = step, data, launcher
        self._is_fed = isinstance(data, Feed)
        self._run: StepRun | None = None
        self._training_step: CompiledStep | None = None

    def score(self, parameters: Arrays) -> dict[str, float]:
        """The mean loss of `parameters`, and their accuracy if the loss is one that has it."""
        if not isinstance(feed := self._data, Feed):
            return self._means(feed, parameters)
        mine, totals = Counter[str](), Counter[str]()
        with closing(feed.windows()) as windows:
            for window in windows:
                means = self._means(window, parameters) | {"rows": 1}
                mine.update({name: mean * rows_in(window) for name, mean in means.items()})
        for theirs in feed.ranks.gather(mine):
            totals.update(theirs)
        return {name: total / totals["rows"] for name, total in totals.items() if name != "rows"}

    def start(self, trainer: Trainer) -> None:
        """Get ready to score the trainer's parameters, with the formulas as they now are."""
        self._training_step = trainer.step
        self._load(self._data, trainer.run.peek("parameters"))

    def after_epoch(self, trainer: Trainer) -> Waiting:
        """Score the trainer's parameters. The figures reach its history when it next records."""
        if self._is_fed:
            figures = self.score(trainer.run.state("parameters")["parameters"])
            self._record(trainer, {name: [figure] for name, figure in figures.items()})
            return
        if self._record not in trainer.recorders:
            trainer.recorders.append(self._record)
        if trainer.step is not self._training_step:  # A callback may have changed some formula.
            self._record(trainer)
            self.start(trainer)
        run = self._run
        assert run is not None
        run.assign_paths(trainer.run.peek("parameters"))
        yield from run.advancing(1)

    def _means(self, rows: Arrays, parameters: Arrays) -> dict[str, float]:
        (run := self._load(rows, trees.flatten(parameters, "parameters"))).advance(1)
        return {name: mean for name, [mean] in run.means().items()}

    def _load(self, rows: Any, by_path: Arrays) -> StepRun:
        self._step = step = self._step.renewed(self._step.step)
        if self._is_fed or self._run is None or not self._run.switch_to(step):
            named = {path.removeprefix("parameters."): x for path, x in by_path.items()}
            size = rows_per_step(step.step.network, rows["x"])
            self._run = StepRun(step, rows, {"parameters": named}, self._launcher, size)
        else:
            self._run.assign_paths(by_path)
        return self._run

    def _record(self, trainer: Trainer, figures: dict[str, list[float]] | None = None) -> None:
        figures = figures or (self._run.means() if self._run else {})
        trainer.history.validation_loss += figures.get("loss", ())
        trainer.history.validation_accuracy += figures.get("accuracy", ())


def be_patient(trainer: Trainer) -> Waiting:
    """Keep the parameters with the lowest validation loss, and stop when patience runs out."""
    trainer.prefetch("parameters", "optimizer.averages")
    yield
    trainer.record()
    patience, loss = trainer.progress.patience, trainer.history.validation_loss[-1]
    assert patience is not None
    if not math.isfinite(loss):
        raise DivergenceError(f"the validation loss was {loss} in epoch {trainer.epochs}")
    if patience.observe(loss):
        patience.best_parameters = trainer.run.state("parameters")["parameters"]
        patience.best_averages = trainer.averages()
    trainer.progress.stopped = patience.left <= 0


def count_dead_units(trainer: Trainer) -> None:
    """Add to the history each layer's share of units that no gradient reached in this epoch."""
    everyone = trainer.source.ranks.gather(list(map(to_numpy, trainer.take_reached())))
    layers = zip(*everyone, strict=True)
    trainer.history.dead_units.append([float(np.mean(np.max(x, axis=0) == 0)) for x in layers])
