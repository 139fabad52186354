"""Calling a formula so that it cannot corrupt what it is given, or pass on a misshapen result."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.validation import FormulaError


def lent(formula: object, xp: Namespace, *arguments: Any) -> Any:
    """Arguments for a formula. A user's gets copies, so that `dy *= 2` harms nothing.

    In compiled code a copy costs nothing.
    """
    return arguments if is_ours(formula) else copied(arguments, xp)


def is_ours(formula: object) -> bool:
    """Whether a formula's class is xpmlp's own, and so needs no watching."""
    return type(formula).__module__.startswith("xpmlp.")


def copied(value: Any, xp: Namespace) -> Any:
    """A copy of an array, or of each array in nested dicts, lists and tuples."""
    if isinstance(value, dict):
        return {key: copied(item, xp) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))([copied(item, xp) for item in value])
    return xp.asarray(value, copy=True) if _is_array(value) else value


def fitted(formula: object, what: str, result: Any, like: Array, xp: Namespace) -> Array:
    """A formula's `result` in the dtype of `like`, if it has that one's shape.

    `what` names it, as in "backward gave dz". A user's `np.sqrt(2)` would widen a float32 network.
    """
    if not _is_array(result) or extents(result) != extents(like):
        found = f"of shape {tuple(result.shape)}" if _is_array(result) else f"as {result!r}"
        refuse(formula, f"{what} {found}. Return an array of shape {tuple(like.shape)}")
    return floating(formula, what, result, like.dtype, xp)


def floating(formula: object, what: str, result: Array, dtype: Any, xp: Namespace) -> Array:
    """A formula's `result` as `dtype`, if it is of any floating-point type."""
    if result.dtype == dtype:
        return result
    if not xp.isdtype(result.dtype, "real floating"):
        refuse(formula, f"{what} of dtype {result.dtype}. Convert it with xp.astype(..., x.dtype)")
    return xp.astype(result, dtype)


def loss_terms(loss: object, terms: Any, a: Array, xp: Namespace, *, by_output: bool) -> Array:
    """What a loss's `forward` gave, as a matrix with a row for each of `a`'s."""
    if by_output:
        return fitted(loss, "forward, with a weight for each output, gave terms", terms, a, xp)
    if not _is_array(terms) or terms.ndim > 2 or extents(terms)[:1] != extents(a)[:1]:
        found = getattr(terms, "shape", None)
        refuse(loss, f"forward gave terms of shape {found}. Return one a row, or one an output")
    terms = terms[:, None] if terms.ndim == 1 else terms
    return floating(loss, "forward gave terms", terms, a.dtype, xp)


def starting_arrays(layer: Any, arrays: Any) -> dict[str, Array]:
    """What a layer's `init` gave, as NumPy arrays of float64."""
    if not isinstance(arrays, Mapping) or not all(str(name).isidentifier() for name in arrays):
        refuse(layer, 'init gave no dict of arrays. Return one by plain names, as in {"w": ...}')
    arrays = {name: np.asarray(array, np.float64) for name, array in arrays.items()}
    for name, array in arrays.items():
        if array.ndim > 2 or not array.size:
            refuse(layer, f"init gave {name!r} the shape {array.shape}. Make it a vector or matrix")
    if strays := set(layer.untrained) - (arrays.keys() - {"weights", "biases"}):
        refuse(
            layer, f"untrained has {min(strays)!r}. List init's arrays, but not weights or biases"
        )
    return arrays  # type: ignore[no-any-return]


def output(layer: object, result: Any, x: Array, width: int | None, xp: Namespace) -> Any:
    """What a layer's `forward` gave: y in the dtype of `x`, and what it saved."""
    if is_ours(layer):
        return result
    y, saved = _pair(layer, "forward", result, "y, and what backward needs")
    found = extents(y) if _is_array(y) else ()
    if len(found) != 2 or found != (extents(x)[0], width or found[1]) or not found[1]:
        wanted = f"a matrix with {f'{width} columns and ' * bool(width)}a row for each of x's"
        refuse(layer, f"forward gave y of shape {getattr(y, 'shape', None)}. Return {wanted}")
    return floating(layer, "forward gave y", y, x.dtype, xp), saved


def kept(layer: Any, name: str, value: Array, p: Arrays, xp: Namespace) -> Array:
    """The new value that a layer's `forward` has for one of its untrained arrays."""
    if name not in layer.untrained:
        refuse(layer, f"forward keeps {name!r}. Return it from init, and list it in untrained")
    return fitted(layer, f"forward keeps {name!r}", value, p[name], xp)


def gradients(layer: Any, result: Any, x: Array, p: Arrays, xp: Namespace, *, need_dx: bool) -> Any:
    """What a layer's `backward` gave: dx, and a gradient like each of its trained arrays."""
    dx, dp = _pair(layer, "backward", result, "dx, and a dict of gradients")
    if is_ours(layer):
        return dx if need_dx else None, dp
    trained = [name for name in p if name not in layer.untrained]
    if not isinstance(dp, Mapping) or not set(trained) <= dp.keys() <= p.keys():
        found = [*dp] if isinstance(dp, Mapping) else f"a {type(dp).__name__}"
        refuse(layer, f"backward gave gradients for {found}. Return a dict with {trained}")
    dp = {k: fitted(layer, f"backward gave the gradient {k!r}", dp[k], p[k], xp) for k in dp}
    return fitted(layer, "backward gave dx", dx, x, xp) if need_dx else None, dp


def _pair(layer: object, method: str, result: Any, wanted: str) -> tuple[Any, Any]:
    if not isinstance(result, tuple) or len(result) != 2:
        refuse(layer, f"{method} gave no pair. Return {wanted}")
    return result


def refuse(formula: object, fault: str) -> NoReturn:
    """Raise `FormulaError` for a `fault` that begins with the name of a formula's method."""
    raise FormulaError(f"{type(formula).__name__}.{fault}.")


def extents(x: Array) -> tuple[Any, ...]:
    """An array's shape, in a form that can be compared even while the batch's size is unknown."""
    return tuple(x.extents if hasattr(x, "extents") else x.shape)


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "device")
