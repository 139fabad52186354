"""The programs of a loop of the user's own."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.engines.interface import DOUBT, Batch
from xpmlp.maths.layers import Context
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import Optimizer
from xpmlp.training import inspection
from xpmlp.training.programs import Train, doubt, witnesses

Lists = tuple[list[Array], list[Array]]


@dataclass(frozen=True)
class Pass(ABC):
    """A program that gives a list of arrays."""

    network: Network

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        results, watched = self.compute(values, batch, xp)
        return {f"result {i}": x for i, x in enumerate(results)} | {DOUBT: doubt(watched, xp)}

    @abstractmethod
    def compute(self, values: Arrays, batch: Batch, xp: Namespace) -> Lists:
        """The results, and arrays that are finite only if what the program reads is."""


@dataclass(frozen=True)
class ForwardPass(Pass):
    def compute(self, values: Arrays, batch: Batch, xp: Namespace) -> Lists:
        x, context = batch.rows_of(values["x"]), _training(values, batch, xp)
        results = inspection.forward(self.network, x, context)
        z = inspection.cache_of(self.network, results).z
        return results, witnesses(self.network, z, values)


@dataclass(frozen=True)
class BackwardPass(Pass):
    """Its data are "x", the layers' outputs under their numbers, and "da"."""

    def compute(self, values: Arrays, batch: Batch, xp: Namespace) -> Lists:
        x, da = batch.rows_of(values["x"]), batch.rows_of(values["da"])
        ys = (batch.rows_of(array) for name, array in values.items() if name.isdecimal())
        return inspection.backward(self.network, x, ys, da, _training(values, batch, xp)), [da]


@dataclass(frozen=True)
class Backprop(Pass):
    def compute(self, values: Arrays, batch: Batch, xp: Namespace) -> Lists:
        x, y = batch.rows_of(values["x"]), batch.rows_of(values["y"])
        s = batch.rows_of(values["sample_weight"]) if "sample_weight" in values else None
        results = inspection.backprop(self.network, x, y, s, _training(values, batch, xp))
        return results, results[-1:]


@dataclass(frozen=True)
class Update(Pass):
    """It gives the next value of each of `names`. A gradient's name is "d" and its parameter's.

    A statistic's "gradient" is its next value. The state's "rate" multiplies the learning rate.
    """

    optimizer: Optimizer
    names: tuple[str, ...]

    def compute(self, values: Arrays, batch: Batch, xp: Namespace) -> Lists:
        given = {name: values[f"d{name}"] for name in self.network.listed}
        new = dict(Train(self.network, self.optimizer, None).update(values, given, xp))
        new |= {name: given[name] for name in self.network.statistics}
        results = [new.get(name, values[name]) for name in self.names]
        return results, [x for name, x in zip(self.names, results, strict=True) if name != "t"]


def _training(values: Arrays, batch: Batch, xp: Namespace) -> Context:
    return Context(xp, values, training=True, positions=batch.positions)
