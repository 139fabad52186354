"""One whole step of training, from top to bottom. Nothing differentiates anything.

    forward    z = layers(x)      a = g(z)
    loss       L = sum(s * loss(a, y)) / n + l2 / 2 * sum(w²)
    backward   dz = ∂L/∂z, which each layer in turn takes back to its input and its parameters
    update     w ← optimizer(w, dw)

On real arrays this is the reference engine. On symbolic ones, the same lines become kernels.
"""

from typing import Any, NamedTuple

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.maths import objective
from xpmlp.maths.activations import activate
from xpmlp.maths.descent import descend
from xpmlp.maths.layers.base import Context, Pass, back_through
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import Optimizer, OptimizerState
from xpmlp.sparse import Sparse


class Forward(NamedTuple):
    """The way forward: a `Pass` for each layer, the last one's output z, and a = g(z)."""

    passes: list[Pass]
    z: Array
    a: Array
    penalties: list[Array]
    """Scalars that layers have added to the loss."""


class Backward(NamedTuple):
    """The way back: ∂L/∂ of each layer's output, of the input, and of each parameter by name."""

    dy: list[Array]
    dx: Array
    gradients: dict[str, Array]


def step(
    network: Network,
    optimizer: Optimizer,
    parameters: Arrays,
    state: OptimizerState,
    batch: objective.Rows,
    context: Context,
    rate: Array = None,
) -> tuple[Arrays, OptimizerState, tuple[Array, Forward, Backward]]:
    """The next parameters and optimizer state, and what `backprop` gave on the way."""
    loss, there, back = backprop(network, parameters, batch, context)
    moved, state = descend(
        optimizer, network.layout.parameters, parameters, back.gradients, state, rate, xp=context.xp
    )
    return {**moved, **context.statistics}, state, (loss, there, back)


def backprop(
    network: Network, parameters: Arrays, batch: objective.Rows, context: Context
) -> tuple[Array, Forward, Backward]:
    """The loss L of a batch, the way forward to it, and the way back from it."""
    xp, context.weights = context.xp, batch.s
    there = forward(network, parameters, scaled(network, batch.x, xp), context)
    targets = objective.targets(network, there.a, batch.y, batch.s, xp=xp)
    loss = sum(there.penalties, objective.mean_loss(network, there.z, there.a, targets, xp=xp))
    dz = objective.dz(network, there.z, there.a, targets, xp=xp)
    back = backward(network, parameters, there.passes, dz, xp)
    return loss + penalize(network, parameters, back.gradients, targets.n, xp), there, back


def scaled(network: Network, x: Array, xp: Namespace) -> Array:
    """The input as the first layer sees it: in the network's dtype, times `input_scale`."""
    if isinstance(x, Sparse):  # Its few values are converted and scaled beforehand.
        return x
    x = xp.astype(x, getattr(xp, network.dtype), copy=False)
    return x if network.input_scale == 1 else x * network.input_scale


def forward(network: Network, parameters: Arrays, x: Array, context: Context) -> Forward:
    """Take `x` through each layer, and then through the output activation."""
    xp, p, passes = context.xp, context.place.arrays(parameters), []
    for i, layer in enumerate(network.layers):
        if context.random:
            context.random.turn_to(i)
        passes.append(context.through(i, layer, x, p, need_dx=context.need_dx or i > 0))
        x = passes[-1].y
    return Forward(passes, x, activate(network.output, x, xp), context.penalties)


def backward(
    network: Network, parameters: Arrays, passes: list[Pass], dz: Array, xp: Namespace
) -> Backward:
    """The chain rule: each layer, from the last, turns its dy into the dy of the one before."""
    dy, gradients = [dz], dict[str, Array]()
    for i in reversed(range(len(passes))):
        place = network.layout.root.inner[i]
        dx, dp = back_through(network.layers[i], dy[0], passes[i], place.arrays(parameters), xp)
        place.add_gradients(dp, gradients)
        dy.insert(0, dx)
    return Backward(dy[1:], dy[0], gradients)


def penalize(
    network: Network, parameters: Arrays, gradients: dict[str, Array], n: Any, xp: Namespace
) -> Array:
    """The L2 penalty of a batch of `n` rows. This adds its slope, l2 * w, to `gradients`."""
    penalty = 0.0
    for p in network.layout.parameters if network.l2 else ():
        if p.decay and not p.frozen:
            w, l2 = parameters[p.name], network.l2 * p.decay
            if network.by_weight:
                l2 = xp.full((), l2, dtype=w.dtype, device=w.device) / n
            penalty = penalty + 0.5 * l2 * xp.sum(w * w)
            gradients[p.name] = gradients[p.name] + l2 * w
    return penalty
