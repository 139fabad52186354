"""The batch's size as a formula sees it: a Python number that allows arithmetic, but no looking."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from xpmlp.compiler.graph import BATCH, Batches, Size, Untraceable
from xpmlp.compiler.numbers import plain
from xpmlp.compiler.unknown import Unknown


def _both_ways(op: str, function: Callable[[Any, Any], Any]) -> Any:
    return lambda x, y: _apply(op, function, x, y), lambda x, y: _apply(op, function, y, x)


class Count(Unknown):
    """The elementwise `op` of `operands`, or else `times` the batch's size."""

    __slots__ = "kind", "op", "operands", "times"
    _why = (
        "the batch's size is not known until the program runs. Arithmetic on it compiles, as in "
        "n ** 0.5 and xp.maximum(n - 1, 1); to choose by it, write xp.where(xp.asarray(n) > 1, ...)"
    )

    def __init__(self, kind: type, op: str = "", operands: Any = (), times: int = 0) -> None:
        self.kind, self.op, self.operands, self.times = kind, op, operands, times

    __add__, __radd__ = _both_ways("add", operator.add)
    __sub__, __rsub__ = _both_ways("subtract", operator.sub)
    __mul__, __rmul__ = _both_ways("multiply", operator.mul)
    __truediv__, __rtruediv__ = _both_ways("divide", operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide", operator.floordiv)
    __mod__, __rmod__ = _both_ways("remainder", operator.mod)
    __pow__, __rpow__ = _both_ways("pow", operator.pow)

    def __neg__(self) -> Any:
        return self * -1

    def _unless_array(self, other: Any) -> Any:
        """A symbolic array has its own method for the operator."""
        return NotImplemented if hasattr(type(other), "extents") else self._refuse()

    __lt__ = __le__ = __gt__ = __ge__ = __and__ = __or__ = __xor__ = _unless_array
    __lshift__ = __rshift__ = __rlshift__ = __rrshift__ = _unless_array
    __rand__ = __ror__ = __rxor__ = __abs__ = __pos__ = __invert__ = Unknown._refuse

    def _real_type(self) -> type:
        return self.kind

    def _describe(self) -> str:
        return "rows" if self.times == 1 else f"{self.times} * rows" if self.times else "f(rows)"


@cache
def batch_size(times: int) -> Count:
    """One object for each multiple, so that `a.shape[0] is b.shape[0]`."""
    return Count(int, times=times)


def shown(extent: Any) -> Any:
    """An extent as it stands in a symbol's `shape`."""
    if type(extent) is Batches:
        return batch_size(extent.times)
    return batch_size(1) if extent is BATCH else extent


def extents_of(shape: Any) -> tuple[Any, ...]:
    """The extents of a shape that a formula gives."""
    return tuple(map(_extent, shape if isinstance(shape, tuple | list) else [shape]))


def _extent(n: Any) -> Any:
    if type(n) is not Count:
        return n if type(n) is Size else operator.index(n)
    if not n.times:
        raise Untraceable("a shape can hold only the batch's size, or a whole multiple of it")
    return Batches.of(n.times)


def _apply(op: str, function: Callable[[Any, Any], Any], x: Any, y: Any) -> Any:
    count, other = (x, y) if type(x) is Count else (y, x)
    if not isinstance(other, Count | int | float | np.number):
        return count._unless_array(other)
    if count.times and type(other) is int and other > 0:
        if op == "multiply":
            return batch_size(count.times * other)
        if op == "floor_divide" and other is y and not count.times % other:
            return batch_size(count.times // other)
    if (
        op in ("divide", "floor_divide", "remainder")
        and other is y
        and type(y) is not Count
        and not y
    ):
        raise Untraceable("it divides the batch's size by zero")
    # The type of the result follows from those of the operands, and from a power's sign.
    ones = [n.kind(1) if type(n) is Count else type(plain(n))(1) for n in (x, y)]
    if op == "pow" and type(y) is not Count and y < 0:
        ones[1] = -ones[1]
    elif op == "pow" and type(y) is Count and not y.times and {*map(type, ones)} == {int}:
        count._refuse()
    return Count(type(function(*ones)), op, (x, y))
