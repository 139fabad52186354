"""An array library whose float32 sums add in float64, for long batches on the reference engine.

Down a column NumPy adds one term at a time, and in float32 two million of them lose every digit.
"""

from functools import partial
from typing import Any

from xpmlp.arrays import Array, Namespace

MOST_PLAIN_ROWS = 2**10


class WideSums:
    """The namespace `xp`, but for `sum`, `mean`, `var` and `std`."""

    def __init__(self, xp: Namespace) -> None:
        self._xp = xp
        for name in "sum", "mean", "var", "std":
            setattr(self, name, partial(self._reduce, getattr(xp, name)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._xp, name)

    def _reduce(self, function: Any, x: Array, *more: Any, **options: Any) -> Array:
        xp, is_down_columns = self._xp, getattr(x, "ndim", 0) > 1 and options.get("axis") in (0, -2)
        if not is_down_columns or x.dtype != xp.float32 or options.get("dtype"):
            return function(x, *more, **options)
        if function is xp.sum:  # It needs no copy.
            return xp.astype(function(x, **options | {"dtype": xp.float64}), x.dtype)
        return xp.astype(function(xp.astype(x, xp.float64), **options), x.dtype)


def for_rows(xp: Namespace, n_rows: int) -> Namespace:
    """The namespace to run a step in, on a batch of `n_rows`."""
    return WideSums(xp) if n_rows > MOST_PLAIN_ROWS else xp
