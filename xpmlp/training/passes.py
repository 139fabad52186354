"""The programs of a loop of the user's own, and of a prediction on a few rows."""

from dataclasses import dataclass, replace

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.engines.interface import DOUBT, Batch
from xpmlp.maths.layers import Context
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import Optimizer, descend
from xpmlp.training import inspection
from xpmlp.training.calls import Once, doubt

Lists = tuple[list[Array], list[Array]]


@dataclass(frozen=True)
class Prediction(Once):
    def compute(self, values: Arrays, batch: Batch, xp: Namespace) -> Lists:
        kept, a = self.network.forward(batch.rows_of(values["x"]), Context(xp, values))
        # Nothing but a variance can be infinite and leave every z finite.
        statistics = (values[name] for name in self.network.statistics)
        return [a], [*inspection.inputs_of_activations(kept), *statistics]


@dataclass(frozen=True)
class WaryPredict:
    """For many rows, and weights that are known to be finite."""

    network: Network

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        kept, a = self.network.forward(batch.rows_of(values["x"]), Context(xp, values))
        return {"a": a, DOUBT: doubt(inspection.inputs_of_activations(kept)[:1], xp)}


@dataclass(frozen=True)
class ForwardPass(Once):
    def compute(self, values: Arrays, batch: Batch, xp: Namespace) -> Lists:
        x, context = batch.rows_of(values["x"]), _training(values, batch, xp)
        results = inspection.forward(self.network, x, context)
        statistics = (values[name] for name in self.network.statistics)
        return results, [*inspection.cache_of(self.network, results).z, *statistics]


@dataclass(frozen=True)
class BackwardPass(Once):
    """Its data are "x", the layers' outputs under their numbers, and "da"."""

    def compute(self, values: Arrays, batch: Batch, xp: Namespace) -> Lists:
        x, da = batch.rows_of(values["x"]), batch.rows_of(values["da"])
        ys = (batch.rows_of(array) for name, array in values.items() if name.isdecimal())
        return inspection.backward(self.network, x, ys, da, _training(values, batch, xp)), [da]


@dataclass(frozen=True)
class Backprop(Once):
    def compute(self, values: Arrays, batch: Batch, xp: Namespace) -> Lists:
        x, y = batch.rows_of(values["x"]), batch.rows_of(values["y"])
        s = batch.rows_of(values["sample_weight"]) if "sample_weight" in values else None
        results = inspection.backprop(self.network, x, y, s, _training(values, batch, xp))
        return results, results[-1:]


@dataclass(frozen=True)
class Update(Once):
    """It gives the next value of each of `names`. A gradient's name is "d" and its parameter's.

    A statistic's "gradient" is its next value. The state's "rate" multiplies the learning rate.
    """

    optimizer: Optimizer
    names: tuple[str, ...]

    def compute(self, values: Arrays, batch: Batch, xp: Namespace) -> Lists:
        parameters = self.network.parameters
        given = {p.name: values[f"d{p.name}"] for p in parameters}
        if "rate" in values:
            parameters = tuple(replace(p, rate=p.rate * values["rate"]) for p in parameters)
        new = dict(descend(self.optimizer, parameters, values, given, xp=xp))
        new |= {name: given[name] for name in self.network.statistics}
        results = [new.get(name, values[name]) for name in self.names]
        return results, [x for name, x in zip(self.names, results, strict=True) if name != "t"]


def _training(values: Arrays, batch: Batch, xp: Namespace) -> Context:
    return Context(xp, values, training=True, positions=batch.positions)
