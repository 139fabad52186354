"""Calling a formula so that it cannot corrupt what it is given, or pass on a misshapen result."""

from typing import Any

from xpmlp.arrays import Array, Namespace
from xpmlp.validation import FormulaError


def lent(formula: object, xp: Namespace, *arguments: Any) -> Any:
    """Arguments for a formula. A user's gets copies, so that `dy *= 2` harms nothing.

    In compiled code a copy costs nothing.
    """
    is_ours = type(formula).__module__.startswith("xpmlp.")
    return arguments if is_ours else _copied(arguments, xp)


def _copied(value: Any, xp: Namespace) -> Any:
    if isinstance(value, dict):
        return {key: _copied(item, xp) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))([_copied(item, xp) for item in value])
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


def refuse(formula: object, fault: str) -> None:
    """Raise `FormulaError` for a `fault` that begins with the name of a formula's method."""
    raise FormulaError(f"{type(formula).__name__}.{fault}.")


def extents(x: Array) -> tuple[Any, ...]:
    """An array's shape, in a form that can be compared even while the batch's size is unknown."""
    return tuple(x.extents if hasattr(x, "extents") else x.shape)


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "device")
