"""`Train` in two halves, and the terms that the ranks add up between them."""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.engines.interface import Batch, Run
from xpmlp.maths.layers import Parameter
from xpmlp.maths.network import Network
from xpmlp.training.programs import Train

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Contribute:
    """`Train.measure` on one rank's "share" of a batch, scaled so that the ranks' results add up.

    Each gradient goes in the state named "d" + its parameter's name. So does the change in a
    running statistic.
    """

    train: Train

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        gradients, outputs = self.train.measure(values, batch, xp)
        untrained = _untrained(self.train.network)
        changes = {name: outputs.get(name, values[name]) - values[name] for name in untrained}
        terms = {f"d{name}": x for name, x in {**gradients, **changes}.items()}
        scaled = {name: values["share"] * x for name, x in terms.items() if name in values}
        return scaled | {name: x for name, x in outputs.items() if name not in untrained}


@dataclass(frozen=True)
class Apply:
    """`Train.update`, from the sums of what `Contribute` gave. It reads no rows."""

    train: Train

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        sums = {p.name: values[f"d{p.name}"] for p in summed(self.train)}
        changed = {name: values[name] + sums[name] for name in _untrained(self.train.network)}
        return {**self.train.update(values, sums, xp), **changed}


class Terms(NamedTuple):
    """What the ranks add up at each step: one vector on the host, and views of its parts."""

    flat: Array
    gradients: Arrays
    logs: Array

    @classmethod
    def apart(cls, shapes: Shapes, dtype: str) -> "Terms":
        edges = list(accumulate(map(math.prod, shapes.values())))
        flat = np.zeros(edges[-1], dtype)
        parts = zip(shapes.items(), np.split(flat, edges[:-1]), strict=True)
        return cls._of(flat, {name: part.reshape(shape) for (name, shape), part in parts})

    @classmethod
    def within(cls, run: Run, shapes: Shapes) -> "Terms":
        """In the run's own memory, which saves a copy on the way out and another on the way in."""
        return cls._of(run.span(shapes), {name: run.peek(name) for name in shapes})

    @staticmethod
    def layout_in(run: Run, shapes: Shapes) -> object:
        """Where `within` would have them. Another engine or processor may pad them differently."""
        if (flat := run.span(shapes)) is None:
            return None
        return [(x.ctypes.data - flat.ctypes.data, x.strides) for x in map(run.peek, shapes)]

    @classmethod
    def _of(cls, flat: Array, views: dict[str, Array]) -> "Terms":
        logs = views.pop("logs")
        return cls(flat, views, logs)


def summed(train: Train) -> list[Parameter]:
    """The parameters that have a term in the sum over the ranks."""
    network = train.network
    return [
        p for p in network.parameters if train.diagnostics or not p.frozen or p in network.others
    ]


def _untrained(network: Network) -> list[str]:
    return [p.name for p in network.others if p.frozen]
