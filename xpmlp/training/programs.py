"""The functions that engines run. Each is one step over one batch, in terms of `maths`."""

from dataclasses import dataclass

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.engines.interface import Batch
from xpmlp.maths.layers import Context
from xpmlp.maths.network import Network, targets_like
from xpmlp.maths.optimizers import Optimizer, descend
from xpmlp.maths.shuffle import shuffled

DATA = "x", "y", "sample_weight"


@dataclass(frozen=True)
class Predict:
    network: Network

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        _, a = self.network.forward(batch.rows_of(values["x"]), Context(xp, values))
        return {"a": a}


@dataclass(frozen=True)
class Evaluate:
    """The batch's loss, without the penalty."""

    network: Network

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        x, y, s = (batch.rows_of(values[name]) if name in values else None for name in DATA)
        kept, a = self.network.forward(x, Context(xp, values))
        return {"loss": self.network.mean_loss(kept.y, a, targets_like(a, y, xp=xp), s, xp=xp)}


@dataclass(frozen=True)
class Train:
    """Forward, backward and update. The state holds "seed" and "epoch" for the order of rows."""

    network: Network
    optimizer: Optimizer
    rows_to_shuffle: int | None
    """How many rows the data has, or None to take them in order."""

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        network, context = self.network, Context(xp, values, training=True)
        x, y, s = self._read(values, batch, xp)

        kept, a = network.forward(x, context)
        z, y = kept.y, targets_like(a, y, xp=xp)
        loss = network.mean_loss(z, a, y, s, xp=xp) + network.penalty(context)
        back = network.backward(network.dz(z, a, y, s, xp=xp), kept, context, need_dx=False)
        moved = descend(self.optimizer, network.parameters, values, back.gradients, xp=xp)

        return {**moved, **kept.state, "loss": loss}

    def _read(self, values: Arrays, batch: Batch, xp: Namespace) -> list[Array]:
        if self.rows_to_shuffle is None:
            return [batch.rows_of(values[name]) if name in values else None for name in DATA]
        epoch = values["epoch"] + batch.sweep
        rows = shuffled(batch.positions, self.rows_to_shuffle, values["seed"], epoch, xp=xp)
        return [xp.take(values[name], rows, axis=0) if name in values else None for name in DATA]
