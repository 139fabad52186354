"""Running the training step over a source's rows, and keeping the history of its epochs."""

import math
from collections.abc import Callable
from contextlib import closing
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY
from xpmlp.data.sources import Part, Source
from xpmlp.engines import Launcher, trees
from xpmlp.engines.pacing import Waiting
from xpmlp.engines.signature import zeros
from xpmlp.engines.step import CompiledStep, StepRun
from xpmlp.maths.optimizers import OptimizerState
from xpmlp.training.history import FitProgress
from xpmlp.training.limits import check_training_fits
from xpmlp.training.mpi import ParallelRun
from xpmlp.training.state import (
    DivergenceError,
    RandomState,
    TrainState,
    check_converged,
    optimizer_state_for,
)


class Trainer:
    """One call of training. It writes into none of its arguments' arrays.

    A schedule lasts `schedule_length` epochs, of which `schedule_start` are over before any that
    `progress` has.
    """

    def __init__(
        self,
        step: CompiledStep,
        state: TrainState,
        source: Source,
        launcher: Launcher,
        progress: FitProgress | None = None,
        schedule_length: int = 1,
        schedule_start: int = 0,
    ) -> None:
        self.step, self.source, self.launcher = step, source, launcher
        self.progress = progress or FitProgress()
        self.history = history = self.progress.history
        self.epochs = len(history.loss)
        """How many are done, or queued on a GPU. `record` brings the history up to them."""
        self.show: Callable[[float, float], None] | None = None
        """Hears about ten times a second of the epochs done, and the latest loss."""
        self.recorders: list[Callable[[Trainer], None]] = []
        """What else `record` calls, to fill in the history."""
        self.lent_to: int | None = None
        """The thread on which callbacks are running, which may edit the state."""
        self._check_converged = partial(check_converged, backend=launcher.backend)
        self._schedule, self._seconds = (schedule_start, schedule_length), 0.0
        self._began: float | None = None
        self._totals: dict[str, float] = {}
        self._rows_in_epoch = source.n_rows or math.inf
        history.backend = launcher.backend.name
        if not launcher.backend.on_gpu:
            optimizer = step.step.optimizer
            n_slots = len(optimizer.slots) + (optimizer.ema is not None)
            n_rows = min(source.batch_size, source.n_rows or source.batch_size)
            check_training_fits(step.step.network, n_slots, n_rows)
        self.restart(state)

    def restart(self, state: TrainState) -> None:
        """Between epochs, go on from `state`, which is on the backend or the host."""
        train, (start, length) = self.step.step, self._schedule
        counters: dict[str, Any] = {"seed": np.int64(state.random.seed), **self.source.state}
        counters["epoch"] = np.int64(state.random.epochs)
        if train.schedule is not None:
            steps = self.source.steps_per_epoch
            clock = (start + self.epochs) * steps, steps, length
            names = "steps", "steps_per_epoch", "epochs"
            counters["clock"] = dict(zip(names, map(np.float64, clock), strict=True))
        if train.diagnostics:
            counters["reached"] = self._unreached()
        optimizer = self._optimizer_state(state)
        self._start = {"parameters": state.parameters, "optimizer": optimizer, **counters}
        self._run: StepRun | None = None
        self._random, self._epoch_of_run = state.random, state.random.epochs
        self._earlier = state.random.epochs - self.epochs  # The model's epochs before this fit.
        if self.source.is_whole:
            self._load(Part(self.source.data, self.source.n_rows, {}))  # type: ignore[union-attr]

    def set_state(self, state: TrainState) -> None:
        """Between epochs, go on from another state, which is on the backend."""
        optimizer = self._optimizer_state(state)
        if trees.flatten(optimizer).keys() == trees.flatten(self._start["optimizer"]).keys():
            self.run.assign({"parameters": state.parameters, "optimizer": optimizer})
        else:
            self.restart(state)

    def switch_to(self, step: CompiledStep) -> None:
        """Between epochs, go on with another step: other numbers, formulas or frozen layers."""
        if step is not self.step:
            self.record()
            self.step = step
            if self._run is None or not self._run.switch_to(step):
                self.restart(self.state())

    def training(self, epochs: int) -> Waiting:
        """Train for more epochs."""
        source, self._began = self.source, perf_counter()
        try:
            if not source.needs_parts:
                yield from self.run.advancing(epochs, self.record)
                self.epochs += epochs
                return
            while epochs:
                count = min(epochs, source.most_epochs)
                epoch = self._earlier + self.epochs
                with closing(source.parts(self._random.seed, epoch, count)) as parts:
                    for part in parts:
                        self._load(part).advance(count, self.record)
                        if not source.is_whole:
                            self._add_up(part.n_rows)
                if not source.is_whole:
                    self._end_windows()
                self.epochs, epochs = self.epochs + count, epochs - count
        finally:
            if len(self.history.loss) < self.epochs:
                self._seconds += perf_counter() - self._began
            self._began = None

    def record(self) -> None:
        """Bring the history up to date, which waits for a GPU, and raise if the loss diverged."""
        if (run := self._run) is None:
            return
        if self.source.is_whole:
            self._append(run.means())
            done = self._epoch_of_run - self._earlier + run.run.steps / self.source.steps_per_epoch
        else:
            done = self.epochs + min(self._totals.get("rows", 0) / self._rows_in_epoch, 1)
        for recorder in self.recorders:
            recorder(self)
        losses = run.latest.get("loss", ())
        if len(losses) and not math.isfinite(losses[-1]):
            self._diverge(losses[-1])
        if self.show and len(losses):
            is_between = done == len(self.history.loss)
            self.show(done, self.history.loss[-1] if is_between and done else float(losses[-1]))

    def state(self) -> TrainState:
        """The state as it is now, in new arrays, all finite."""
        if (run := self._run) is None:
            now, epochs = self._moved(self._start), self._random.epochs
        else:
            now = run.state("parameters", "optimizer", check=self._check_converged)
            epochs = self._epoch_of_run + run.sweeps_begun
        random = RandomState(self._random.seed, epochs)
        return TrainState(now["parameters"], now["optimizer"], random)

    def prefetch(self, *keys: str) -> None:
        """Say which branches of the state are about to be asked for."""
        if self._run is not None:
            self._run.prefetch(*keys)

    @property
    def run(self) -> StepRun:
        """The step's run, once an epoch is done."""
        assert self._run is not None
        return self._run

    def averages(self) -> Arrays:
        """The moving average of the parameters, if one is kept, in finite new arrays."""
        key = "optimizer.averages"
        return self.run.state(key, check=self._check_converged)[key]  # type: ignore[no-any-return]

    def take_reached(self) -> list[Array]:
        """For each layer, the largest gradient that each unit has had since this was last asked."""
        reached = self.run.state("reached")["reached"]
        self.run.assign({"reached": self._unreached()})
        return reached  # type: ignore[no-any-return]

    def _optimizer_state(self, state: TrainState) -> OptimizerState:
        train, backend = self.step.step, self.launcher.backend
        given = state.optimizer, state.parameters, train.network.layout
        if backend.on_gpu and self.launcher.engine != "reference":
            return optimizer_state_for(train.optimizer, *given, np, zeros)
        with backend.active():
            return optimizer_state_for(train.optimizer, *given, backend.xp)

    def _load(self, part: Part) -> StepRun:
        if (run := self._run) is None:
            given, source = (self.step, part.rows, self._start, self.launcher), self.source
            is_alone = source.ranks.size == 1
            run = StepRun(*given, source.batch_size) if is_alone else ParallelRun(*given, source)
            self._run = run
        elif not self.source.is_whole:
            run.load(part.rows)
        if not self.source.is_whole:
            self._epoch_of_run = self._earlier + self.epochs
        if part.state:
            run.assign(part.state)
        self._note_how(run)
        return run

    def _note_how(self, run: StepRun) -> None:
        self.history.engine = run.engine
        self.history.precision = run.precision or self.step.step.network.dtype

    def _add_up(self, n_rows: int) -> None:
        """Add the logs of one part of an epoch to the epoch's totals."""
        means = self.run.means() | {"rows": [1]}
        for name, [mean] in means.items():
            self._totals[name] = self._totals.get(name, 0) + mean * n_rows
        self._note_how(self.run)
        self.record()

    def _end_windows(self) -> None:
        self._rows_in_epoch, totals = self._totals.pop("rows"), self._totals
        self._append({name: [total / self._rows_in_epoch] for name, total in totals.items()})
        totals.clear()

    def _append(self, means: dict[str, list[float]]) -> None:
        """Add to the history each log's means, which are of the epochs that have just ended."""
        if not (losses := means.get("loss")):
            return
        history, first = self.history, len(self.history.loss)
        for i, loss in () if math.isfinite(sum(losses)) else enumerate(losses):
            if not math.isfinite(loss):
                self._append({name: curve[:i] for name, curve in means.items()})
                self._diverge(loss)
        if self._began is not None:
            self._seconds, self._began = self._seconds + (now := perf_counter()) - self._began, now
        history.seconds += [self._seconds / len(losses)] * len(losses)
        history.learning_rate += self._learning_rates(range(first, first + len(losses)))
        history.accuracy += means.get("accuracy", ())
        if self.step.step.diagnostics:
            norms = (curve for name, curve in means.items() if name.startswith("norms"))
            history.gradient_norms += map(list, zip(*norms, strict=True))
        history.loss += losses
        self._seconds = 0.0

    def _diverge(self, loss: float) -> None:
        """Raise for the epoch after those that the history has, and leave it with just those."""
        for recorder in self.recorders:
            recorder(self)
        history, done = self.history, len(self.history.loss)
        for curve in history.validation_loss, history.validation_accuracy, history.dead_units:
            del curve[done:]
        raise DivergenceError(f"the loss was {loss} in epoch {done + 1}")

    def _learning_rates(self, epochs: range) -> list[float]:
        """The rate at the start of each of these epochs, if the optimizer has such a thing."""
        train, (start, length) = self.step.step, self._schedule
        if not hasattr(train.optimizer, "learning_rate"):
            return []
        rate = float(train.optimizer.learning_rate)
        if train.schedule is None:
            return [rate] * len(epochs)
        places, end = np.array(epochs, float) + start, np.float64(length)
        return [rate * float(train.schedule.factor(place, end, xp=np)) for place in places]

    def _unreached(self) -> list[Array]:
        network = self.step.step.network
        return [np.zeros(width, network.dtype) for width in network.layout.sizes[1:]]

    def _moved(self, tree: Arrays) -> Any:
        backend = self.launcher.backend
        return tree if backend is NUMPY else trees.map_arrays(backend.asarray, tree)
