"""The functions that engines run. Each is one step over one batch, in terms of `maths`."""

from dataclasses import dataclass, replace
from typing import Literal

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.engines.interface import Batch
from xpmlp.maths.layers import Context
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import Optimizer, descend
from xpmlp.maths.schedules import Schedule
from xpmlp.maths.shuffle import shuffled
from xpmlp.sparse import take_rows

DATA = "x", "y", "sample_weight"


@dataclass(frozen=True)
class Predict:
    network: Network

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        _, a = self.network.forward(batch.rows_of(values["x"]), Context(xp, values))
        return {"a": a}


@dataclass(frozen=True)
class Hidden:
    """The activations of the hidden layers, named by their numbers."""

    network: Network

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        kept, _ = self.network.forward(batch.rows_of(values["x"]), Context(xp, values))
        return {str(i): layer.y for i, layer in enumerate(kept.inner[1::2])}


@dataclass(frozen=True)
class Evaluate:
    """The batch's loss, without the penalty. Batches are averaged by their rows afterwards."""

    network: Network

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        x, y, s = _in_order(values, batch)
        kept, a = self.network.forward(x, Context(xp, values))
        targets = self.network.targets(a, y, s, xp=xp)._replace(n=a.shape[0])
        return {"loss": self.network.mean_loss(kept.y, a, targets, xp=xp)}


@dataclass(frozen=True)
class Gradient:
    """The loss, and its gradient for each parameter, which goes in the state named "d" + that."""

    network: Network

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        context = Context(xp, values)
        loss, gradients, _ = _backprop(self.network, *_in_order(values, batch), context=context)
        return {"loss": loss, **{f"d{name}": value for name, value in gradients.items()}}


@dataclass(frozen=True)
class Train:
    """Forward, backward and update. `Session` sets up the state that this reads."""

    network: Network
    optimizer: Optimizer
    order: int | Literal["given"] | None
    """How many rows there are to shuffle; or rows follow the state's "order"; or are in turn."""
    schedule: Schedule | None = None

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        context = Context(xp, values, training=True, positions=batch.positions)
        loss, gradients, state = _backprop(
            self.network, *self._read(values, batch, xp), context=context
        )

        parameters, factor, clock = self.network.parameters, values.get("rate"), {}
        if self.schedule is not None:
            epoch = values["tick"] / values["ticks_per_epoch"]
            scheduled = self.schedule.factor(epoch, values["epochs"], xp=xp)
            scheduled = xp.astype(scheduled, loss.dtype)
            factor = scheduled if factor is None else factor * scheduled
            clock = {"tick": values["tick"] + 1}
        if factor is not None:
            parameters = tuple(replace(p, rate=p.rate * factor) for p in parameters)
        moved = descend(self.optimizer, parameters, values, gradients, xp=xp)
        return {**moved, **state, **clock, "loss": loss}

    def _read(self, values: Arrays, batch: Batch, xp: Namespace) -> list[Array]:
        if self.order is None:
            return _in_order(values, batch)
        if self.order == "given":  # The orders of several epochs, end to end.
            start = (batch.sweep - values["order_begins"]) * values["n_rows"]
            rows = xp.reshape(xp.take(values["order"], start + batch.positions, axis=0), (-1,))
        else:
            epoch = values["epoch"] + batch.sweep
            rows = shuffled(batch.positions, self.order, values["seed"], epoch, xp=xp)
        return [take_rows(values[name], rows, xp=xp) if name in values else None for name in DATA]


def _in_order(values: Arrays, batch: Batch) -> list[Array]:
    return [batch.rows_of(values[name]) if name in values else None for name in DATA]


def _backprop(network: Network, *batch: Array, context: Context) -> tuple[Array, Arrays, Arrays]:
    """The loss, its gradients, and the layers' new untrained state."""
    (x, y, s), xp = batch, context.xp
    kept, a = network.forward(x, context)
    z, targets = kept.y, network.targets(a, y, s, xp=xp)
    loss = network.mean_loss(z, a, targets, xp=xp) + network.penalty(targets, context)
    back = network.backward(
        network.dz(z, a, targets, xp=xp), kept, targets.n, context, need_dx=False
    )
    return loss, back.gradients, kept.state
