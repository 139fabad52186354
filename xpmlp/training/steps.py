"""The steps that go through many batches. Each is a pure function, in terms of `maths`.

`values` holds the data, by the names in `DATA`, and the state, which always has the "parameters".
"""

from functools import partial
from typing import Any, NamedTuple

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.compiler.trace import RESULT
from xpmlp.data.checks import DATA
from xpmlp.engines.interface import NONFINITE, Batch, nonfinite_flag
from xpmlp.maths import backprop, objective
from xpmlp.maths.activations import back_through_activation
from xpmlp.maths.backprop import Backward, Forward
from xpmlp.maths.contracts import lent
from xpmlp.maths.layers.base import Context, back_through
from xpmlp.maths.layers.containers import Sequential
from xpmlp.maths.layers.dense import Activate
from xpmlp.maths.network import Network
from xpmlp.maths.objective import Rows
from xpmlp.maths.optimizers import Optimizer
from xpmlp.maths.random import StepRandom, shuffled
from xpmlp.maths.schedules import Schedule
from xpmlp.sparse import take_rows

Tree = dict[str, Any]


class Train(NamedTuple):
    """Forward, backward and update. `Trainer` sets up the state that this reads."""

    network: Network
    optimizer: Optimizer
    schedule: Schedule | None = None
    accuracy: bool = False
    """Whether to log it, if the loss is one that has it."""
    diagnostics: bool = False

    def __call__(self, values: Tree, batch: Batch, *, xp: Namespace) -> Tree:
        rows, context = self.read(values, batch, xp)
        state, (rate, clock) = (values["parameters"], values["optimizer"]), self.tick(values, xp)
        parameters, optimizer, (loss, there, back) = backprop.step(
            self.network, self.optimizer, *state, rows, context, rate
        )
        figures = self.figures(values, rows, there, back, xp) | self.norms(back.gradients, xp)
        return {"parameters": parameters, "optimizer": optimizer, "loss": loss, **clock, **figures}

    def read(self, values: Tree, batch: Batch, xp: Namespace) -> tuple[Rows, Context]:
        """The batch's rows, in the order that the source's state gives, and their context."""
        # If the data is only part of an epoch, "first_row" is its place in that.
        places = batch.positions + values["first_row"] if "first_row" in values else batch.positions
        random = StepRandom(
            xp, values["seed"], values["optimizer"].t, places, dtype=self.network.dtype
        )
        context = Context(xp, self.network.layout.root, True, random, need_dx=False)
        if "deck" not in values and "orders" not in values:
            return in_order(values, batch), context
        order = batch.order(partial(_order, values, xp=xp))
        return Rows(*(take_rows(values[k], order, xp=xp) for k in DATA if k in values)), context

    def tick(self, values: Tree, xp: Namespace) -> tuple[Array, Tree]:
        """The schedule's factor on this step's learning rate, and the next state of its clock."""
        if self.schedule is None:
            return None, {}
        clock = values["clock"]
        epoch = clock["steps"] / clock["steps_per_epoch"]
        # Adding an array lets a schedule return a plain number.
        times = lent(self.schedule, xp, epoch, clock["epochs"])
        factor = self.schedule.factor(*times, xp=xp) + 0 * epoch
        rate = xp.astype(factor, getattr(xp, self.network.dtype))
        return rate, {"clock": {"steps": clock["steps"] + 1}}

    def figures(
        self, values: Tree, rows: Rows, there: Forward, back: Backward, xp: Namespace
    ) -> Tree:
        """The accuracy, and the largest gradient that has reached each unit, if they are wanted."""
        figures: Tree = {}
        if self.accuracy and objective.has_accuracy(self.network):
            figures["accuracy"] = objective.accuracy(self.network, there.z, rows.y, rows.s, xp=xp)
        if self.diagnostics:
            pairs = zip(values["reached"], slopes_at_z(self.network, there, back, xp), strict=True)
            figures["reached"] = [xp.maximum(old, xp.max(xp.abs(dz), axis=0)) for old, dz in pairs]
        return figures

    def norms(self, gradients: Arrays, xp: Namespace) -> Tree:
        """The 2-norm of each dense layer's dw, if it is wanted."""
        wanted = [gradients[name] for name in self.network.layout.weights if self.diagnostics]
        return {"norms": [xp.sqrt(xp.sum(dw * dw)) for dw in wanted]}


class Gradient(NamedTuple):
    """The objective, with no dropout, and as the result its gradient for each parameter."""

    network: Network

    def __call__(self, values: Tree, batch: Batch, *, xp: Namespace) -> Tree:
        rows = in_order(values, batch)
        context = Context(xp, self.network.layout.root, need_dx=False)
        loss, _, back = backprop.backprop(self.network, values["parameters"], rows, context)
        return {"loss": loss, RESULT: back.gradients}


class Evaluate(NamedTuple):
    """The batch's loss without the penalty, and its accuracy if the loss is one that has it."""

    network: Network

    def __call__(self, values: Tree, batch: Batch, *, xp: Namespace) -> Tree:
        network, (x, y, s) = self.network, in_order(values, batch)
        _, z, a, faults = _infer(network, values, x, xp)
        targets = objective.targets(network, a, y, s, xp=xp)._replace(n=a.shape[0])
        logs = {"loss": sum(faults, objective.mean_loss(network, z, a, targets, xp=xp))}
        if objective.has_accuracy(network):
            logs["accuracy"] = objective.accuracy(network, z, y, s, xp=xp)
        return logs


class Predict(NamedTuple):
    """The network's output; or if `hidden`, a list of those of the layers before the last."""

    network: Network
    hidden: bool = False
    checked: bool = False
    """Whether the parameters are known to be finite, so that only x and the output are watched."""

    def __call__(self, values: Tree, batch: Batch, *, xp: Namespace) -> Tree:
        there = _infer(self.network, values, batch.rows_of(values["x"]), xp)
        watched = sentinels(self.network, values["parameters"], there)
        watched = [watched[0], *there.penalties] if self.checked else watched
        flag = nonfinite_flag([*watched, there.z, there.a], xp)
        result = [x.y for x in there.passes[:-1]] if self.hidden else there.a
        return {RESULT: result, NONFINITE: flag}


class InputGradients(NamedTuple):
    """For x, the gradient of each row's loss if there is a y; or else of one of its outputs."""

    network: Network
    output: int | None
    """None stands for the largest."""

    def __call__(self, values: Tree, batch: Batch, *, xp: Namespace) -> Tree:
        network, (x, y, _) = self.network, in_order(values, batch)
        passes, z, a, _ = _infer(network, values, x, xp)
        if y is not None:
            targets = objective.targets(network, a, y, None, xp=xp)._replace(n=1)
            dz = objective.dz(network, z, a, targets, xp=xp)
        else:
            # Counting down, so that of equal outputs the first is chosen, as `classify` does.
            places = xp.astype(-xp.arange(a.shape[1], dtype=xp.int32, device=a.device), a.dtype)
            largest = xp.where(a == xp.max(a, axis=1, keepdims=True), places, -xp.inf)
            chosen = xp.max(largest, axis=1, keepdims=True) if self.output is None else -self.output
            da = xp.where(places == chosen, xp.ones_like(a), 0.0)
            dz = back_through_activation(network.output, da, z, a, xp)
        back = backprop.backward(network, values["parameters"], passes, dz, xp)
        return {RESULT: back.dx * network.input_scale, NONFINITE: nonfinite_flag([back.dx], xp)}


def in_order(values: Tree, batch: Batch) -> Rows:
    """The batch's rows of the data, unshuffled."""
    return Rows(*(batch.rows_of(values[name]) for name in DATA if name in values))


def inputs_of_activations(network: Network, there: Forward) -> list[Array]:
    """Each layer's z: what its activation was given, or its output if it ends in none."""
    pairs = zip(network.layers[:-1], there.passes, strict=False)
    return [*(x.saved[-1].x if _ends_in_activation(layer) else x.y for layer, x in pairs), there.z]


def slopes_at_z(network: Network, there: Forward, back: Backward, xp: Namespace) -> list[Array]:
    """Each layer's dz: the gradient for what `inputs_of_activations` gives."""
    slopes = list(back.dy)
    for i, layer in enumerate(network.layers[:-1]):
        if _ends_in_activation(layer):
            last = layer.layers[-1]  # type: ignore[attr-defined]
            slopes[i], _ = back_through(last, slopes[i], there.passes[i].saved[-1], {}, xp)
    return slopes


def sentinels(network: Network, parameters: Arrays, there: Forward) -> list[Array]:
    """Arrays that are finite only if all that a forward pass read is. The first answers for x."""
    # Nothing but a running variance can be infinite and leave every z finite.
    untrained = (parameters[name] for name in network.layout.untrained)
    return [*inputs_of_activations(network, there), *untrained, *there.penalties]


def _infer(network: Network, values: Tree, x: Array, xp: Namespace) -> Forward:
    context = Context(xp, network.layout.root)
    return backprop.forward(network, values["parameters"], backprop.scaled(network, x, xp), context)


def _ends_in_activation(layer: object) -> bool:
    return isinstance(layer, Sequential) and isinstance(layer.layers[-1], Activate)


def _order(values: Tree, positions: Array, sweep: Array, *, xp: Namespace) -> Array:
    """The rows at these positions: shuffled, or from the "orders" of several epochs, end to end."""
    epoch = values["epoch"] + sweep
    if "deck" in values:
        return shuffled(positions, values["deck"], values["seed"], epoch, xp=xp)
    start = (epoch - values["orders_begin"]) * values["n_rows"]
    return xp.reshape(xp.take(values["orders"], start + positions, axis=0), (-1,))
