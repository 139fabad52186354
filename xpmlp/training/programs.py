"""The functions that engines run. Each is one step over one batch, in terms of `maths`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.engines.interface import DOUBT, Batch
from xpmlp.maths.layers import Backward, Context, Forward, Parameter, as_dtype_of
from xpmlp.maths.metrics import accuracy, has_accuracy
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import Optimizer, descend
from xpmlp.maths.schedules import Schedule
from xpmlp.maths.shuffle import shuffled
from xpmlp.sparse import take_rows
from xpmlp.training.inspection import inputs_of_activations, slopes_at_z

DATA = "x", "y", "sample_weight"


@dataclass(frozen=True)
class Predict:
    network: Network
    unchecked: Literal["x", "everything"] | None = None
    """What may not be finite. If it is not, there is `DOUBT`."""

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        kept, a = self.network.forward(batch.rows_of(values["x"]), Context(xp, values))
        if self.unchecked is None:
            return {"a": a}
        z = inputs_of_activations(kept)
        watched = z[:1] if self.unchecked == "x" else witnesses(self.network, z, values)
        return {"a": a, DOUBT: doubt(watched, xp)}


@dataclass(frozen=True)
class Hidden:
    """The activations of the hidden layers, named by their numbers."""

    network: Network

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        kept, _ = self.network.forward(batch.rows_of(values["x"]), Context(xp, values))
        return {str(i): layer.y for i, layer in enumerate(kept.inner[:-1])}


@dataclass(frozen=True)
class Evaluate:
    """The batch's loss, without the penalty. Batches are averaged by their rows afterwards."""

    network: Network

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        x, y, s = _in_order(values, batch)
        kept, a = self.network.forward(x, Context(xp, values))
        targets = self.network.targets(a, y, s, xp=xp)._replace(n=a.shape[0])
        logs = {"loss": self.network.mean_loss(kept.y, a, targets, xp=xp)}
        if has_accuracy(self.network):
            logs["accuracy"] = accuracy(self.network, kept.y, y, s, xp=xp)
        return logs


@dataclass(frozen=True)
class InputGradients:
    """Of each row's loss, if there is a "y"; or else of its `output`, or of its largest."""

    network: Network
    output: int | None

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        network, context, (x, y, _) = self.network, Context(xp, values), _in_order(values, batch)
        kept, a = network.forward(x, context)
        if y is not None:
            dz = network.dz(kept.y, a, network.targets(a, y, None, xp=xp)._replace(n=1), xp=xp)
        else:
            # Counting down, so that of equal outputs the first is chosen, as `classify` does.
            places = xp.astype(-xp.arange(a.shape[1], dtype=xp.int32, device=a.device), a.dtype)
            largest = xp.where(a == xp.max(a, axis=1, keepdims=True), places, -xp.inf)
            chosen = xp.max(largest, axis=1, keepdims=True) if self.output is None else -self.output
            da = xp.where(places == chosen, xp.ones_like(a), 0.0)
            dz = as_dtype_of(a, network.output.backward(da, kept.y, a, xp=xp), xp)
        dx = network.body.backward(dz, kept, context, need_dx=True).dx
        return {"dx": dx * network.input_scale}


@dataclass(frozen=True)
class Gradient:
    """The loss, and its gradient for each parameter, which goes in the state named "d" + that."""

    network: Network

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        context = Context(xp, values)
        loss, _, _, back = _backprop(self.network, *_in_order(values, batch), context=context)
        return {"loss": loss, **{f"d{name}": value for name, value in back.gradients.items()}}


@dataclass(frozen=True)
class Train:
    """Forward, backward and update. `Session` sets up the state that this reads."""

    network: Network
    optimizer: Optimizer
    order: int | Literal["given"] | None
    """How many rows there are to shuffle; or rows follow the state's "order"; or are in turn."""
    schedule: Schedule | None = None
    accuracy: bool = False
    diagnostics: bool = False

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays:
        gradients, outputs = self.measure(values, batch, xp)
        return {**self.update(values, gradients, xp), **outputs}

    def measure(self, values: Arrays, batch: Batch, xp: Namespace) -> tuple[Arrays, Arrays]:
        """The half that reads rows: the gradients, and then the logs and running statistics."""
        # If the data is only part of an epoch, "first" is the place in that of its first row.
        positions = batch.positions + values["first"] if "first" in values else batch.positions
        context = Context(xp, values, training=True, positions=positions)
        x, y, s = self._read(values, batch, xp)
        loss, kept, dz, back = _backprop(self.network, x, y, s, context=context)

        outputs = {**kept.state, "loss": loss}
        if self.accuracy:
            outputs["accuracy"] = accuracy(self.network, kept.y, y, s, xp=xp)
        if self.diagnostics:
            for i, slopes in enumerate(slopes_at_z(back, dz)):
                reached = values[f"reached[{i}]"]
                outputs[f"reached[{i}]"] = xp.maximum(reached, xp.max(xp.abs(slopes), axis=0))
        return back.gradients, outputs

    def update(self, values: Arrays, gradients: Arrays, xp: Namespace) -> Arrays:
        parameters, clock = self._paced(values, xp)
        outputs = {**descend(self.optimizer, parameters, values, gradients, xp=xp), **clock}
        if self.diagnostics:
            for i, dw in enumerate(gradients[w.name] for w in self.network.weights):
                outputs[f"norm[{i}]"] = xp.sqrt(xp.sum(dw * dw))
        return outputs

    def _paced(self, values: Arrays, xp: Namespace) -> tuple[tuple[Parameter, ...], Arrays]:
        """The parameters with this step's factor on their rates, and the schedule's next state."""
        parameters, factor, clock = self.network.parameters, values.get("rate"), {}
        if self.schedule is not None:
            epoch = values["tick"] / values["ticks_per_epoch"]
            scheduled = self.schedule.factor(epoch, values["epochs"], xp=xp)
            # Adding an array lets a schedule return a plain number.
            scheduled = xp.astype(scheduled + 0 * epoch, getattr(xp, self.network.dtype))
            factor = scheduled if factor is None else factor * scheduled
            clock = {"tick": values["tick"] + 1}
        if factor is not None:
            parameters = tuple(replace(p, rate=p.rate * factor) for p in parameters)
        return parameters, clock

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


def witnesses(network: Network, z: list[Array], values: Arrays) -> list[Array]:
    """Arrays that are finite only if all that a forward pass read is."""
    # Nothing but a variance can be infinite and leave every z finite.
    return [*z, *(values[name] for name in network.statistics)]


def doubt(arrays: Iterable[Array], xp: Namespace) -> Array:
    """0 if they are all finite, and otherwise NaN."""
    by_shape: dict[tuple[Any, ...], Array] = {}
    for x in arrays:  # Those of one shape can then share a loop.
        by_shape[x.shape] = by_shape[x.shape] + 0 * x if x.shape in by_shape else 0 * x
    by_rows: dict[Any, Array] = {}
    for x in by_shape.values():
        total = xp.sum(x, axis=1) if x.ndim == 2 else xp.sum(x)
        by_rows[total.shape] = by_rows[total.shape] + total if total.shape in by_rows else total
    return sum(xp.sum(total) for total in by_rows.values())


def _in_order(values: Arrays, batch: Batch) -> list[Array]:
    return [batch.rows_of(values[name]) if name in values else None for name in DATA]


def _backprop(
    network: Network, *batch: Array, context: Context
) -> tuple[Array, Forward, Array, Backward]:
    """The loss, the way forward, the last layer's dz, and the way back."""
    (x, y, s), xp = batch, context.xp
    kept, a = network.forward(x, context)
    z, targets = kept.y, network.targets(a, y, s, xp=xp)
    loss = network.mean_loss(z, a, targets, xp=xp) + network.penalty(targets, context)
    dz = network.dz(z, a, targets, xp=xp)
    return loss, kept, dz, network.backward(dz, kept, targets.n, context, need_dx=False)
