"""The training step across MPI ranks, which have their own rows and the same weights.

It is cut in two around one all-reduce: `Contribute` on this rank's part of the batch, and `Apply`.
Between those the arrays are copied, unless the engine can keep both runs' state in one place.
"""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from xpmlp.arrays import Arrays, Namespace
from xpmlp.backend import to_numpy
from xpmlp.data.sources import Source
from xpmlp.engines import Launcher, trees
from xpmlp.engines.interface import Batch
from xpmlp.engines.step import CompiledStep, StepRun
from xpmlp.interrupts import interrupts_held
from xpmlp.maths import backprop, objective
from xpmlp.maths.descent import descend
from xpmlp.training.steps import Train, Tree


class Contribute(NamedTuple):
    """The "terms" of one rank's "share" of a batch, scaled so that those of all ranks add up.

    They are the gradients, the changes in the running statistics, the loss and the accuracy.
    """

    train: Train

    def __call__(self, values: Tree, batch: Batch, *, xp: Namespace) -> Tree:
        train, parameters, wanted = self.train, values["parameters"], values["terms"]
        rows, context = train.read(values, batch, xp)
        loss, there, back = backprop.backprop(train.network, parameters, rows, context)
        figures = train.figures(values, rows, there, back, xp) | {"loss": loss}
        latest = {**parameters, **context.statistics}
        terms = {
            "gradients": {name: back.gradients[name] for name in wanted["gradients"]},
            "changes": {name: latest[name] - parameters[name] for name in wanted["changes"]},
            "logs": {name: figures.pop(name) for name in wanted["logs"]},
        }
        return {"terms": trees.map_arrays(lambda x: values["share"] * x, terms), **figures}


class Apply(NamedTuple):
    """The update, from the sums of the terms that `Contribute` gave. It reads no rows."""

    train: Train

    def __call__(self, values: Tree, batch: Batch, *, xp: Namespace) -> Tree:
        train, sums, (rate, clock) = self.train, values["terms"], self.train.tick(values, xp)
        old = values["parameters"], sums["gradients"], values["optimizer"], rate
        moved, state = descend(train.optimizer, train.network.layout.parameters, *old, xp=xp)
        new = {**moved, **{name: moved[name] + x for name, x in sums["changes"].items()}}
        logs = sums["logs"] | train.norms(sums["gradients"], xp)
        return {"parameters": new, "optimizer": state, **clock, **logs}


class ParallelRun(StepRun):
    """One MPI rank's training: each sweep sums all the ranks' terms for a batch, then updates.

    Every rank must make the same calls of it, inside the `with` block of the source's `ranks`.
    """

    sweeps_begun = 1

    def __init__(
        self, step: CompiledStep, data: Arrays, state: Tree, launcher: Launcher, source: Source
    ) -> None:
        self._whole_step, self._data, self._batch_size = step, data, source.batch_size
        self._ranks, self._steps_per_epoch = source.ranks, source.steps_per_epoch
        self._steps_left = 0
        self._zeros = trees.flatten(terms := _zero_terms(step.step), "terms")
        state = state | {"terms": trees.map_arrays(launcher.backend.asarray, terms)}
        super().__init__(CompiledStep(Apply(step.step)), {}, state, launcher, 1)
        self._contributor: StepRun | None = None

    def load(self, data: Arrays) -> None:
        self._data = data

    def advance(self, sweeps: int, after_reading: Callable[[], object] | None = None) -> None:
        if not self._steps_left:
            self._begin_epoch()
        if self._data:
            self._contribute()
        else:
            self._flat[:] = 0
        with interrupts_held():  # So that all ranks end on the same step.
            self._ranks.sum(self._flat)
            self._steps_left -= 1
            self._update()

    def switch_to(self, step: CompiledStep) -> bool:
        return step is self._whole_step

    def state(self, *keys: str, check: Callable[[Arrays], object] = len) -> Tree:
        is_contributors = keys == ("reached",) and self._contributor
        return (self._contributor if is_contributors else super()).state(*keys, check=check)  # type: ignore[union-attr]

    def assign(self, state: Tree) -> None:
        super().assign(state)
        if self._contributor:
            self._contributor.assign(state)

    def _begin_epoch(self) -> None:
        """Sum in the run's own memory, which saves two copies, if it lies alike on every rank."""
        layout = None
        if (flat := self.run.span(self._zeros)) is not None:
            views = map(self.run.peek, self._zeros)
            layout = [(x.ctypes.data - flat.ctypes.data, x.strides) for x in views]
        self._in_place = all(x and x == layout for x in self._ranks.gather(layout))
        self._find_terms()
        self._ranks.expect_sums(self._flat, self._steps_per_epoch)
        self._steps_left = self._steps_per_epoch

    def _find_terms(self) -> None:
        """`_flat` is the vector that the ranks add up, and `_terms` are views of its parts."""
        if self._in_place:
            self._flat: Any = self.run.span(self._zeros)
            self._terms = {name: self.run.peek(name) for name in self._zeros}
            return
        edges = list(accumulate(math.prod(x.shape) for x in self._zeros.values()))
        self._flat = np.zeros(edges[-1], self._zeros["terms.failed"].dtype)
        parts = zip(self._zeros.items(), np.split(self._flat, edges[:-1]), strict=True)
        self._terms = {name: part.reshape(like.shape) for (name, like), part in parts}

    def _contribute(self) -> None:
        if (other := self._contributor) is None:
            step, state = CompiledStep(Contribute(self.step.step.train)), self.state(*self._outline)
            other = StepRun(step, self._data, state, self._launcher, self._batch_size)
            self.run.join(other.run)
            self._contributor = other
            self._find_terms()
        else:
            other.load(self._data)
        self.engine = self.engine if other.engine == "compiled" else "reference"
        self.precision = other.precision
        other.run.assign({**self.peek("parameters"), "optimizer.t": self.run.peek("optimizer.t")})
        other.advance(1)
        other.means()
        for name, term in self._terms.items():
            term[...] = to_numpy(other.run.peek(name))

    def _update(self) -> None:
        self.run.assign({k: self._launcher.backend.asarray(x) for k, x in self._terms.items()})
        super().advance(1)


def _zero_terms(train: Train) -> Tree:
    """What the ranks add up at each step. The last entry is for `Ranks`, to pass on an error."""
    layout, dtype = train.network.layout, train.network.dtype
    zeros = {p.name: np.zeros(p.shape, dtype) for p in layout.parameters}
    watched = layout.weights if train.diagnostics else ()
    summed = [p.name for p in layout.parameters if not p.frozen or p.name in watched]
    logs = ["loss", "accuracy"][: 1 + (train.accuracy and objective.has_accuracy(train.network))]
    return {
        "gradients": {name: zeros[name] for name in summed},
        "changes": {name: zeros[name] for name in layout.untrained},
        "logs": dict.fromkeys(logs, np.zeros((), dtype)),
        "failed": np.zeros((), dtype),
    }
