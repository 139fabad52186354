"""Checking hand-derived derivatives against central differences, in float64."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpmlp.arrays import Array
from xpmlp.backend import NUMPY
from xpmlp.data import checks
from xpmlp.data.sparse import dense_only
from xpmlp.maths import backprop as equations
from xpmlp.maths.activations import ACTIVATIONS, Activation, Softmax
from xpmlp.maths.contracts import lent
from xpmlp.maths.layers.base import Context
from xpmlp.maths.layers.dense import Activate
from xpmlp.maths.layout import leaves
from xpmlp.maths.losses import Loss
from xpmlp.maths.objective import Rows
from xpmlp.maths.random import Random
from xpmlp.validation import count

Generator: TypeAlias = "np.random.Generator"
ROWS, ENTRIES = 60, 12
STEPS = 1e-5, 1e-6, 1e-7


class GradientError(AssertionError):
    """A hand-derived derivative disagrees with central differences."""


def check_gradients(
    subject: Any,
    x: Array = None,
    y: Array = None,
    *,
    width: int = 4,
    tolerance: float = 1e-6,
    seed: int = 0,
) -> float:
    """Check an activation, a loss, or a whole model, and return the largest relative error.

    A formula is tried on rows of `width` units. A model has each of its formulas checked alone, at
    the width that it has there, and then some entries of every gradient, on `x` and `y` or on
    random rows. Points that lie on a kink are stepped over.

    Raises:
        GradientError: It names the method that is wrong, and where it is most wrong.

    >>> check_gradients(ACTIVATIONS["gelu"]) < 1e-6
    True
    """
    rng = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        if isinstance(subject, Activation):
            return _check_activation(subject, count("width", width), rng, tolerance)
        if isinstance(subject, Loss):
            return _check_loss(subject, count("width", width), rng, tolerance)
        if not hasattr(subject, "_architecture"):
            raise TypeError(
                f"{subject!r} has no derivative to check. Pass an Activation, a Loss, an MLP or a "
                "fitted estimator. Pass a formula as an object, not as its class."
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
    # A dy of ones would hide a backward that ignores it.
    z, dy = _spread(width, rng), rng.uniform(0.5, 2, (ROWS, width))
    owner = type(g).__name__
    _check_shape(f"{owner}.forward", y := g.forward(z.copy(), xp=np), z.shape)
    _check_shape(f"{owner}.backward", dz := g.backward(*lent(g, np, dy, z, y), xp=np), z.shape)
    some, slopes = _by_columns(lambda z: dy * g.forward(z, xp=np), z)
    z, dz = z[:, some], dz[:, some]
    return _compare(f"{owner}.backward", dz, slopes, tolerance, lambda i: f"z = {z[i]:.6g}")


def _check_loss(loss: Loss, width: int, rng: Generator, tolerance: float) -> float:
    """Check a loss after each activation that it may follow: its forward may be written in z."""
    names = loss.outputs or [loss.link or "identity"]
    return max(_check_loss_after(name, loss, width, rng, tolerance) for name in names)


def _check_loss_after(name: str, loss: Loss, width: int, rng: Generator, tolerance: float) -> float:
    def where(i: Any) -> str:
        return f"a = {a[:, some][i]:.6g}, y = {y[:, some][i]:.6g}"

    g, z, owner = ACTIVATIONS[name], _spread(width, rng) / 2, type(loss).__name__
    a, y = g.forward(z, xp=np), _targets(loss, g, (ROWS, width), rng)
    _check_shape(f"{owner}.forward", loss.forward(*lent(loss, np, z, a, y), xp=np), a.shape)
    _check_shape(f"{owner}.backward", da := loss.backward(*lent(loss, np, a, y), xp=np), a.shape)
    some, slopes = _by_columns(lambda z: loss.forward(z, g.forward(z, xp=np), +y, xp=np), z)
    through = "" if name == "identity" else f", carried back through {name},"
    claims = {f"{owner}.backward{through}": g.backward(da, z, a, xp=np)}
    if name == loss.link:
        claims[f"{owner}.link, which promises dz = a - y after {name},"] = a - y
    return max(_compare(what, dz[:, some], slopes, tolerance, where) for what, dz in claims.items())


def _check_model(
    model: Any, x: Array, y: Array, rng: Generator, tolerance: float
) -> Iterator[float]:
    network = replace(model._architecture, dtype="float64", frozen=()).network()
    if x is None:
        x = rng.normal(size=(8, network.n_inputs)) / network.input_scale
    if y is None:
        y = _targets(network.loss, network.output, (len(x), network.n_outputs), rng)
    rows = Rows(*checks.dataset(network, NUMPY, dense_only(x), y).values())
    state = model._checked_state(NUMPY)
    values = {name: array.astype(float) for name, array in state.parameters.items()}

    def backprop() -> tuple[Array, Any, Any]:
        random = Random(np, np.int64(state.random.seed), np.int64(0), np.arange(len(rows.x)))
        context = Context(np, network.layout.root, True, random)
        return equations.backprop(network, values, rows, context)

    gradients = backprop()[2].gradients
    scale = max(np.abs(gradient).max() for gradient in gradients.values())
    # From the output back, as the gradient flows, so the first to fail is next to the fault.
    found = leaves(network.layers, network.layout.root)
    names = [name for _, place in found for _, name in place.names]
    for name in filter(gradients.__contains__, reversed(names)):
        gradient = gradients[name]
        entries = rng.choice(gradient.size, min(ENTRIES, gradient.size), replace=False)
        slopes = _slopes(partial(_nudged_losses, backprop, values[name], entries))
        what, claimed = f"The gradient for {name}", gradient.flat[entries]
        yield _compare(what, claimed, slopes, tolerance, partial(_entry, entries), scale)


def _check_shape(what: str, result: Array, shape: tuple[int, ...]) -> None:
    if np.shape(result) != shape:
        raise GradientError(
            f"{what} gives shape {np.shape(result)}. It must give {shape}, like its arguments."
        )


def _entry(entries: Array, i: Any) -> str:
    return f"entry {entries[i]}"


def _nudged_losses(backprop: Callable[[], Any], array: Array, entries: Array, h: float) -> Array:
    losses = []
    for entry in entries:
        array.flat[entry] = (old := array.flat[entry]) + h
        losses.append(backprop()[0])
        array.flat[entry] = old
    return np.array(losses)


def _by_columns(function: Callable[[Array], Array], z: Array) -> tuple[Array, "Slopes"]:
    """Some columns, and the slopes of each row's sum along those. A whole column moves at once."""
    columns = np.arange(z.shape[1])
    some = np.unique(np.linspace(0, columns[-1], ENTRIES).astype(int))

    def moved_by(h: float) -> Array:
        return np.stack([function(z + h * (columns == j)).sum(axis=1) for j in some], axis=1)

    return some, _slopes(moved_by)


class Slopes(NamedTuple):
    """Central differences at some points. Each array has a first axis for the `STEPS`."""

    central: Array
    noise: Array
    """How far rounding alone could move it."""
    bend: Array
    """The difference between the slopes on the two sides."""


def _slopes(moved_by: Callable[[float], Array]) -> Slopes:
    here = moved_by(0.0)
    above, below = (np.array([moved_by(sign * h) for h in STEPS]) for sign in (1, -1))
    h = np.reshape(STEPS, (-1,) + (1,) * here.ndim)
    noise = 8 * np.spacing(np.abs(here)) / h
    return Slopes((above - below) / (2 * h), noise, np.abs(above + below - 2 * here) / h)


def _compare(
    what: str,
    claimed: Array,
    slopes: Slopes,
    tolerance: float,
    where: Callable[[Any], str],
    scale: float = 0.0,
) -> float:
    """The largest error of `claimed` slopes, at the best step size: a kink spoils the larger."""
    central, noise, bend = slopes
    # Where the function is smooth, the bend shrinks with the step. Right on a kink it does not.
    on_kink = bend[-1] > 0.1 * bend[0] + 10 * noise[-1]
    usable = np.isfinite(central).all(axis=0) & ~on_kink
    if not usable.any() and not on_kink.any():
        raise GradientError(
            f"{what} cannot be checked: its function is not finite at any point tried."
        )
    sizes = np.abs(central[0][usable])
    floor = 1e-2 * max(scale, np.median(sizes) if sizes.size else 0.0, 1e-12)
    beyond_noise = np.maximum(np.abs(claimed - central) - noise, 0)
    errors = (beyond_noise / np.maximum(np.abs(central), floor)).min(axis=0)
    errors = np.where(usable, np.nan_to_num(errors, nan=np.inf), 0.0)
    worst = np.unravel_index(errors.argmax(), errors.shape)
    if errors[worst] > tolerance:
        raise GradientError(
            f"{what} is wrong at {np.sum(errors > tolerance)} of {usable.sum()} points. "
            f"At {where(worst)} it gives {claimed[worst]:.9g}, "
            f"and central differences give {central[1][worst]:.9g}."
        )
    return float(errors[worst])


def _spread(width: int, rng: Generator) -> Array:
    """Points of both signs and every size from 0.01 to about 10, so that each branch has some."""
    sizes = np.geomspace(0.02, 10, ROWS)[:, None] * rng.uniform(0.5, 1.5, (ROWS, width))
    return sizes * rng.permuted(np.resize([1, -1], (ROWS, width)), axis=1)


def _targets(loss: Loss, g: Activation, shape: tuple[int, int], rng: Generator) -> Array:
    low, high = loss.targets
    low = max(low, min(high, 3) - 6)
    y = rng.uniform(low, min(high, low + 6), shape)
    return np.abs(y) / np.abs(y).sum(axis=1, keepdims=True) if isinstance(g, Softmax) else y
