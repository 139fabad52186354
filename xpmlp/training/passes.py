"""The steps of a loop of the user's own, which show everything that they compute."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.compiler.trace import RESULT
from xpmlp.engines import trees
from xpmlp.engines.interface import NONFINITE, Batch, nonfinite_flag
from xpmlp.maths import backprop, objective
from xpmlp.maths.activations import back_through_activation
from xpmlp.maths.backprop import Backward, Forward
from xpmlp.maths.contracts import copied
from xpmlp.maths.descent import descend
from xpmlp.maths.layers.base import Context, Pass
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import Optimizer, OptimizerState
from xpmlp.maths.random import StepRandom
from xpmlp.training import steps
from xpmlp.training.parameters import Parameters
from xpmlp.training.steps import Tree


@dataclass
class Cache:
    """A forward pass. The lists have an entry for each layer that `print(net)` numbers."""

    x: Array
    """The input as the first layer saw it, after `input_scale`."""
    z: list[Array]
    """What each activation was given, so after any normalisation."""
    a: list[Array]
    """Each layer's output, after any residual connection. `a[-1]` is the network's."""
    _kept: Any = field(repr=False)
    slopes: list[Array] = field(default_factory=list, kw_only=True)
    """For each direction in `along`, the first derivative of the network's output along it."""
    curvatures: list[Array] = field(default_factory=list, kw_only=True)
    """With `order=2`, the second derivative along each direction."""


@dataclass
class Step(Cache):
    """A forward and a backward pass. Each `d` name is the gradient of the loss for that name."""

    loss: float | None
    """The batch's loss, or None after `MLP.backward`, where the loss is the caller's own."""
    dz: list[Array]
    da: list[Array]
    dw: list[Array]
    db: list[Array]
    dx: Array
    """The gradient for the input as it was passed in, before `input_scale`."""
    dnorms: dict[str, Array]
    """The gradients for the trained arrays of `MLP.norms`, such as scales and shifts."""
    statistics: Arrays
    """The untrained arrays, such as running means, of `MLP.norms`, as `update` will leave them."""
    _passes: int = field(default=1, repr=False, kw_only=True)

    @property
    def gradients(self) -> Parameters:
        """`dw`, `db` and `dnorms` by the names in `MLP.parameters`. They may be edited here too."""
        return Parameters(self._kept.net._network.layout, self.dw, self.db, self.dnorms)

    def __add__(self, other: "Step") -> "Step":
        """A step for `update`: the gradients' sum, the L2 penalty once, and the mean statistics."""
        if not isinstance(other, Step):
            return self if isinstance(other, int) and not other else NotImplemented  # For `sum`.
        if (net := self._kept.net) is not other._kept.net:
            raise ValueError("These steps are of two models. Add only those of one.")
        network, mine, theirs = net._network, self.gradients, other.gradients
        total, penalty = {name: mine[name] + theirs[name] for name in mine}, 0.0
        for p in network.layout.parameters if network.l2 else ():
            if p.decay and not p.frozen:
                w, xp = other._kept.like(p.name, total[p.name])
                total[p.name] = total[p.name] - network.l2 * p.decay * w
                penalty = penalty + 0.5 * network.l2 * p.decay * xp.sum(w * w)
        loss = None if self.loss is None or other.loss is None else self.loss + other.loss - penalty
        loss = float(loss) if loss is not None and type(self.loss) is float else loss
        dw, db, dnorms = network.layout.by_kind(total)
        share = other._passes / (n := self._passes + other._passes)
        means = {k: x + share * (other.statistics[k] - x) for k, x in self.statistics.items()}
        return Step(None, [], [], other._kept, loss, [], [], dw, db, None, dnorms, means, _passes=n)

    __radd__ = __add__


@dataclass
class Saved:
    """What the layers saved on the reference engine. A compiled result has None in its place."""

    there: Forward


class ForwardPass(NamedTuple):
    """A forward pass, giving x, z, a, the running statistics, each layer's output and a `Saved`."""

    network: Network

    def __call__(self, values: Tree, batch: Batch, *, xp: Namespace) -> Tree:
        network, (context, outputs) = self.network, _recording(self.network, values, batch, xp)
        x = backprop.scaled(network, copied(batch.rows_of(values["x"]), xp), xp)
        there = backprop.forward(network, values["parameters"], x, context)
        flag = nonfinite_flag(steps.sentinels(network, values["parameters"], there), xp)
        shown = shown_forward(network, values["parameters"], there, context)
        return {RESULT: [*shown, outputs, Saved(there)], NONFINITE: flag}


class BackwardPass(NamedTuple):
    """A backward pass, whose data are x, the outputs of a `ForwardPass` by their numbers, and da.

    Without a `Saved`, each layer's forward is traced again, only for what it saves. Its output is
    replaced by the one given, so no product is computed twice.
    """

    network: Network

    def __call__(self, values: Tree, batch: Batch, *, xp: Namespace) -> Tree:
        network, parameters, da = self.network, values["parameters"], batch.rows_of(values["da"])
        if values["saved"]:
            there = values["saved"].there
        else:
            context, _ = _recording(network, values, batch, xp)
            outputs = (batch.rows_of(y) for name, y in values.items() if name.isdecimal())
            context.tap = lambda passed: _replayed(passed, outputs)
            there = backprop.forward(network, parameters, batch.rows_of(values["x"]), context)
        dz = back_through_activation(network.output, da, there.z, there.a, xp)
        back = backprop.backward(network, parameters, there.passes, dz, xp)
        backprop.penalize(network, parameters, back.gradients, da.shape[0], xp)
        flag = nonfinite_flag([da], xp)
        return {RESULT: shown_backward(network, there, back, da, xp), NONFINITE: flag}


class Backprop(NamedTuple):
    """Both passes in one step, giving the results of `ForwardPass`, `BackwardPass` and the loss."""

    network: Network

    def __call__(self, values: Tree, batch: Batch, *, xp: Namespace) -> Tree:
        network, rows = self.network, steps.in_order(values, batch)
        context, outputs = _recording(network, values, batch, xp)
        rows = rows._replace(x=copied(rows.x, xp))
        loss, there, back = backprop.backprop(network, values["parameters"], rows, context)
        targets = objective.targets(network, there.a, rows.y, rows.s, xp=xp)
        da = objective.da(network, there.a, targets, xp=xp)
        first = shown_forward(network, values["parameters"], there, context)
        first += outputs, Saved(there)
        flag = nonfinite_flag(steps.sentinels(network, values["parameters"], there), xp)
        return {
            RESULT: [first, shown_backward(network, there, back, da, xp), loss],
            NONFINITE: flag,
        }


class Update(NamedTuple):
    """An optimizer's step, giving the next weights, biases, other parameters and optimizer state.

    Beside those, its state has "gradients", where a running statistic has its next value.
    """

    network: Network
    optimizer: Optimizer

    def __call__(self, values: Tree, batch: Batch, *, xp: Namespace) -> Tree:
        layout, given = self.network.layout, values["gradients"]
        old = values["parameters"], given, values["optimizer"]
        moved, state = descend(self.optimizer, layout.parameters, *old, xp=xp)
        new = {**moved, **{name: given[name] for name in layout.untrained}}
        return _next_state(self.network, new, state, xp)


class TrainOnce(NamedTuple):
    """One step of `Train` on all the rows. Its result is that of `Update`, and then the loss."""

    network: Network
    optimizer: Optimizer

    def __call__(self, values: Tree, batch: Batch, *, xp: Namespace) -> Tree:
        new = steps.Train(*self)(values, batch, xp=xp)
        return _next_state(self.network, new["parameters"], new["optimizer"], xp, new["loss"])


def _next_state(
    network: Network, parameters: Arrays, state: OptimizerState, xp: Namespace, *more: Array
) -> Tree:
    kept = [*state.slots.values(), *filter(None, [state.averages])]
    # Arrays of one shape share a loop.
    totals = [sum((0 * arrays[name] for arrays in kept), 0 * w) for name, w in parameters.items()]
    flag = nonfinite_flag([*totals, *more], xp)
    return {RESULT: [*network.layout.by_kind(parameters), state, *more], NONFINITE: flag}


def _recording(
    network: Network, values: Tree, batch: Batch, xp: Namespace
) -> tuple[Context, list[Array]]:
    """A context for training, and a list that it fills with each layer's output."""
    outputs = []

    def record(passed: Pass) -> Pass:
        outputs.append(passed.y)
        return passed

    random = StepRandom(xp, values["seed"], values["t"], batch.positions, dtype=network.dtype)
    return Context(xp, network.layout.root, True, random, tap=record), outputs


def _replayed(passed: Pass, outputs: Iterator[Array]) -> Pass:
    y = next(outputs)
    saved = trees.map_arrays(lambda x: y if x is passed.y else x, passed.saved)
    return passed._replace(y=y, saved=saved)


def shown_forward(network: Network, parameters: Arrays, there: Forward, context: Context) -> Any:
    """What a `Cache` shows: x, z and a; and then the untrained arrays, as they are to be."""
    z, a = steps.inputs_of_activations(network, there), [x.y for x in there.passes[:-1]]
    latest = {**parameters, **context.statistics}
    statistics = {name: latest[name] for name in network.layout.untrained}
    return [*copied([there.passes[0].x, z, [*a, there.a]], context.xp), statistics]


def shown_backward(
    network: Network, there: Forward, back: Backward, da: Array, xp: Namespace
) -> Any:
    """What a `Step` shows beside its `Cache`: dz, da, dw, db, dx and dnorms."""
    dw, db, dnorms = network.layout.by_kind(back.gradients)
    dx = back.dx if network.input_scale == 1 else back.dx * network.input_scale
    dz = steps.slopes_at_z(network, there, back, xp)
    return copied([dz, [*back.dy[:-1], da], dw, db, dx, dnorms], xp)


def step_of(cache: Cache, shown: list[Any], loss: Any) -> Step:
    """A `Step` from a `Cache`, what `shown_backward` gave, and the loss if it is known."""
    kept, (dz, da, dw, db, dx, dnorms) = cache._kept, shown
    forward = cache.x, [*cache.z], [*cache.a], kept
    step = Step(*forward, loss, dz, da, dw, db, dx, dnorms, dict(kept.statistics))
    step.slopes, step.curvatures = cache.slopes, cache.curvatures
    return step
