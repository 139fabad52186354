"""Checking hand-derived derivatives against central differences, in float64."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from xpmlp.arrays import Array
from xpmlp.backend import NUMPY
from xpmlp.data import checks
from xpmlp.data.sparse import dense_only
from xpmlp.maths import backprop as equations
from xpmlp.maths.activations import ACTIVATIONS, Activation, Softmax
from xpmlp.maths.contracts import lent
from xpmlp.maths.differences import GradientError, by_columns, check_array, compare
from xpmlp.maths.layers import Context, Dense, Embedding, Layer
from xpmlp.maths.layers.base import Pass, Place, back_through
from xpmlp.maths.layers.dense import Activate
from xpmlp.maths.layout import leaves
from xpmlp.maths.losses import Loss
from xpmlp.maths.objective import Rows
from xpmlp.maths.random import StepRandom
from xpmlp.model import MLP
from xpmlp.validation import count

Generator: TypeAlias = "np.random.Generator"
ROWS = 60


def check_gradients(
    subject: Any,
    x: Array = None,
    y: Array = None,
    *,
    width: int | None = None,
    tolerance: float = 1e-6,
    seed: int = 0,
) -> float:
    """Check a layer, an activation, a loss or a model, and return the largest relative error.

    A formula is tried on rows of `width` units, by default 4; a layer on `x`, if that is given. A
    model has each of its formulas and layers checked alone, as it stands there, and then every
    gradient, on `x` and `y` or on random rows. Points that lie on a kink are stepped over.

    Raises:
        GradientError: It names the method that is wrong, and where it is most wrong.

    >>> check_gradients(ACTIVATIONS["gelu"]) < 1e-6
    True
    """
    rng, usual = np.random.default_rng(seed), getattr(subject, "output_width", None) or 4
    width = count("width", width or (usual if x is None else np.shape(x)[-1]))
    if isinstance(subject, Layer):  # A dense layer after it gives the network something to train.
        subject = MLP.from_layers(width, [subject, Dense(1)], seed=seed, backend="numpy")
    with np.errstate(all="ignore"):
        if isinstance(subject, Activation):
            return _check_activation(subject, width, rng, tolerance)
        if isinstance(subject, Loss):
            return _check_loss(subject, width, rng, tolerance)
        if not hasattr(subject, "_architecture"):
            raise TypeError(
                f"{subject!r} has no derivative to check. Pass a Layer, an Activation, a Loss, an "
                "MLP or a fitted estimator. Pass a formula as an object, not as its class."
            )
        network = subject._network
        ends = [(g, network.n_outputs) for g in (network.output, network.loss)]
        inner = leaves(network.layers, network.layout.root)
        found = [(g.activation, at.n_inputs) for g, at in inner if isinstance(g, Activate)]
        pieces = {(id(piece), n): piece for piece, n in found + ends}
        options: dict[str, Any] = {"tolerance": tolerance, "seed": seed}
        errors = [check_gradients(piece, width=n, **options) for (_, n), piece in pieces.items()]
        return max(*errors, *_check_model(subject, x, y, rng, tolerance))


def _check_activation(g: Activation, width: int, rng: Generator, tolerance: float) -> float:
    def where(i: Any) -> str:
        return f"z = {z[:, some][i]:.6g}"

    # A dy of ones would hide a backward that ignores it.
    z, dy = _spread(width, rng), rng.uniform(0.5, 2, (ROWS, width))
    owner = type(g).__name__
    _check_shape(f"{owner}.forward", y := g.forward(z.copy(), xp=np), z.shape)
    _check_shape(f"{owner}.backward", dz := g.backward(*lent(g, np, dy, z, y), xp=np), z.shape)
    some, slopes = by_columns(lambda z: dy * g.forward(z, xp=np), z)
    claims = {f"{owner}.backward": (dz, slopes)}
    if type(g).derivatives is not Activation.derivatives:

        def derivative(order: int, z: Array) -> Array:
            y = g.forward(z.copy(), xp=np)
            value = (y, *g.derivatives(z.copy(), y.copy(), xp=np))[order]
            return np.broadcast_to(0.0 if value is None else value, z.shape)

        for order in 1, 2, 3:
            _, slopes = by_columns(partial(derivative, order - 1), z)
            claims[f"{owner}.derivatives[{order - 1}]"] = derivative(order, z), slopes
    return max(
        # Higher derivatives may be tiny beside the rounding of those below them.
        compare(what, claimed[:, some], slopes, tolerance, where, float(order > 0))
        for order, (what, (claimed, slopes)) in enumerate(claims.items())
    )


def _check_loss(loss: Loss, width: int, rng: Generator, tolerance: float) -> float:
    """Check a loss after each activation that it may follow: its forward may be written in z."""
    names = loss.outputs or [loss.link or "identity"]
    return max(_check_loss_after(name, loss, width, rng, tolerance) for name in names)


def _check_loss_after(name: str, loss: Loss, width: int, rng: Generator, tolerance: float) -> float:
    def where(i: Any) -> str:
        target = y[:, some][i] if y.shape == a.shape else y[i[0]]
        return f"a = {a[:, some][i]:.6g}, y = {np.round(target, 6)}"

    def terms(z: Array) -> Array:
        given = loss.forward(*lent(loss, np, z, g.forward(z, xp=np), y), xp=np)
        if np.shape(given) not in (a.shape, y.shape, (ROWS,), (ROWS, 1)):
            _check_shape(f"{owner}.forward", given, a.shape)
        return np.reshape(given, (ROWS, -1))

    g, z, owner = ACTIVATIONS[name], _spread(width, rng) / 2, type(loss).__name__
    a, y = g.forward(z, xp=np), _targets(loss, g, (ROWS, width), rng)
    _check_shape(f"{owner}.backward", da := loss.backward(*lent(loss, np, a, y), xp=np), a.shape)
    some, slopes = by_columns(terms, z)
    through = "" if name == "identity" else f", carried back through {name},"
    claims = {f"{owner}.backward{through}": g.backward(da, z, a, xp=np)}
    if name == loss.link:
        claims[f"{owner}.link, which promises dz = a - y after {name},"] = a - y
    return max(compare(what, dz[:, some], slopes, tolerance, where) for what, dz in claims.items())


def _check_model(
    model: Any, x: Array, y: Array, rng: Generator, tolerance: float
) -> Iterator[float]:
    network = replace(model._architecture, dtype="float64", frozen=()).network()
    if x is None:
        x = rng.normal(size=(8, network.n_inputs))
        for start, stop, n_ids in network.layout.ids:
            x[:, start:stop] = rng.integers(n_ids, size=(8, stop - start))
        x /= network.input_scale
    if y is None:
        y = _targets(network.loss, network.output, (len(x), network.n_outputs), rng)
    rows = Rows(*checks.dataset(network, NUMPY, dense_only(x), y).values())
    state = model._checked_state(NUMPY)
    values = {name: np.array(array, float) for name, array in state.parameters.items()}

    def context(place: Place, tap: Any = None) -> Context:
        counters = np.int64(state.random.seed), np.int64(0), np.arange(len(rows.x))
        return Context(np, place, True, StepRandom(np, *counters, dtype="float64"), False, tap=tap)

    def backprop(tap: Any = None) -> tuple[Array, Any, Any]:
        return equations.backprop(network, values, rows, context(network.layout.root, tap))

    passes: list[Pass] = []
    gradients = backprop(lambda passed: passes.append(passed) or passed)[2].gradients  # type: ignore[func-returns-value]
    found = [*leaves(network.layers, network.layout.root)]
    for (layer, place), passed in zip(found, passes, strict=True):
        if not isinstance(layer, Activate):
            alone = partial(context, Place(inner=(place,)))
            yield from _check_layer(layer, passed, place.arrays(values), alone, rng, tolerance)
    scale = max(np.abs(gradient).max() for gradient in gradients.values())
    # From the output back, as the gradient flows, so the first to fail is next to the fault.
    names = [name for _, place in found for _, name in place.names]
    for name in filter(gradients.__contains__, reversed(names)):
        given = f"The gradient for {name}", gradients[name], values[name]
        yield check_array(*given, lambda: backprop()[0], rng, tolerance, scale)


def _check_layer(
    layer: Layer, passed: Pass, p: Any, new: Callable[[], Context], rng: Generator, tolerance: float
) -> Iterator[float]:
    """Check a layer on the input that it had in `passed`, for the loss sum(dy * y) + penalties."""
    x, dy = passed.x.copy(), rng.normal(size=passed.y.shape)

    def loss() -> float:
        y = (context := new()).through(0, layer, x, [p]).y
        return float(np.sum(dy * y) + sum(context.penalties))

    dx, gradients = back_through(layer, dy, new().through(0, layer, x, [p]), p, np)
    claims = {f"gradient {name!r}": (gradients[name], p[name]) for name in gradients}
    claims |= {} if isinstance(layer, Embedding) else {"dx": (dx, x)}
    scale = max(np.abs(claimed).max() for claimed, _ in claims.values())
    for name, (claimed, array) in claims.items():
        what = f"{type(layer).__name__}.backward's {name}"
        yield check_array(what, claimed, array, loss, rng, tolerance, scale)


def _check_shape(what: str, result: Array, shape: tuple[int, ...]) -> None:
    if np.shape(result) != shape:
        raise GradientError(
            f"{what} gives shape {np.shape(result)}. It must give {shape}, like its arguments."
        )


def _spread(width: int, rng: Generator) -> Array:
    """Points of both signs and every size from 0.01 to about 10, so that each branch has some."""
    sizes = np.geomspace(0.02, 10, ROWS)[:, None] * rng.uniform(0.5, 1.5, (ROWS, width))
    return sizes * rng.permuted(np.resize([1, -1], (ROWS, width)), axis=1)


def _targets(loss: Loss, g: Activation, shape: tuple[int, int], rng: Generator) -> Array:
    (low, high), shape = loss.targets, (shape[0], loss.target_width or shape[1])
    low = max(low, min(high, 3) - 6)
    y = rng.uniform(low, min(high, low + 6), shape)
    are_shares = isinstance(g, Softmax) and not loss.target_width
    return np.abs(y) / np.abs(y).sum(axis=1, keepdims=True) if are_shares else y
