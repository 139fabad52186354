"""What `MLP.fit` can do between epochs: validate, stop early and diagnose."""

import math
from collections import Counter
from contextlib import closing

import numpy as np

from xpmlp.arrays import Arrays
from xpmlp.backend import to_numpy
from xpmlp.data.feed import Feed, rows_in
from xpmlp.data.opening import Data
from xpmlp.engines import Launcher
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

    def after_epoch(self, trainer: Trainer) -> None:
        """Score the trainer's parameters. The figures reach its history when it next records."""
        if self._run is not None and trainer.step is self._training_step and not self._is_fed:
            self._run.run.assign(trainer.run.peek("parameters"))  # No GPU is waited for.
            self._run.advance(1)
            return
        if self._training_step is None:
            trainer.recorders.append(lambda: self._record(trainer))
        self._record(trainer)
        self._training_step = trainer.step  # With another, a callback has changed some formula.
        figures = self.score(trainer.run.state("parameters")["parameters"])
        self._record(trainer, {name: [figure] for name, figure in figures.items()})

    def _means(self, rows: Arrays, parameters: Arrays) -> dict[str, float]:
        self._step = step = self._step.renewed(self._step.step)
        state = {"parameters": parameters}
        if self._is_fed or self._run is None or not self._run.switch_to(step):
            size = rows_per_step(step.step.network, rows["x"])
            self._run = StepRun(step, rows, state, self._launcher, size)
        else:
            self._run.assign(state)
        self._run.advance(1)
        return {name: mean for name, [mean] in self._run.means().items()}

    def _record(self, trainer: Trainer, figures: dict[str, list[float]] | None = None) -> None:
        figures = figures or (self._run.means() if self._run else {})
        trainer.history.validation_loss += figures.get("loss", ())
        trainer.history.validation_accuracy += figures.get("accuracy", ())


def be_patient(trainer: Trainer) -> None:
    """Keep the parameters with the lowest validation loss, and stop when patience runs out."""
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
