"""Python floats that record the arithmetic done on them, so that new values need no new trace.

A formula works on its settings before they meet an array, as in `(1 - self.beta1) * dw`. That
arithmetic is replayed on the host for each new value. Where the formula looked at a value, as in
`if self.momentum`, the trace holds only while the answer stays the same.
"""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np


class Arithmetic:
    """What one trace did with some numbers. `values` has those, and then all that they gave."""

    def __init__(self, numbers: Sequence[float] = ()) -> None:
        self.values: list[Any] = list(numbers)
        self.inputs = [Number(self, place) for place in range(len(numbers))]
        self._lines: list[tuple[int, Callable[..., Any], tuple[int, ...]]] = []
        self._places: dict[Hashable, int] = {}
        self._looked_at: set[int] = set()

    def replay(self, numbers: Sequence[float]) -> list[Any] | None:
        """The `values` for other numbers, or None if the formula would have gone another way."""
        old = self.values
        new = [*numbers, *old[len(numbers) :]]
        try:
            for place, function, arguments in self._lines:
                new[place] = function(*[new[i] for i in arguments])
        except (ArithmeticError, TypeError, ValueError):
            return None
        return new if all(repr(new[i]) == repr(old[i]) for i in self._looked_at) else None

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Record `function(*operands)`, unless an operand is an array, which has its own method."""
        if not all(isinstance(x, int | float | np.number) for x in operands):
            return NotImplemented
        arguments = tuple(map(self._place_of, operands))
        if (key := (function, arguments)) not in self._places:
            self._places[key] = self._append(function(*[self.values[i] for i in arguments]))
            self._lines.append((self._places[key], function, arguments))
        return Number(self, self._places[key])

    def look_at(self, number: Any) -> Any:
        """The plain value of a `Number`. The trace then holds only for that value."""
        if number is NotImplemented:
            return NotImplemented
        self._looked_at.add(number.place)
        return number.value

    def _place_of(self, operand: Any) -> int:
        if type(operand) is Number:
            return operand.place
        if (key := repr(operand)) not in self._places:
            self._places[key] = self._append(operand)
        return self._places[key]

    def _append(self, value: Any) -> int:
        self.values.append(value)
        return len(self.values) - 1


def _recorded(function: Any) -> Any:
    return lambda *operands: operands[0].arithmetic.apply(function, *operands)


def _both_ways(function: Callable[..., Any]) -> Any:
    return _recorded(function), lambda x, y: x.arithmetic.apply(function, y, x)


def _answered(function: Any) -> Any:
    return lambda x, *others: x.arithmetic.look_at(x.arithmetic.apply(function, x, *others))


class Number:
    """Stands in for one float of a formula's, or for a result of arithmetic on such floats."""

    __slots__ = "arithmetic", "place"
    __array_ufunc__ = None  # So that `numpy_scalar * number` is left to us.

    def __init__(self, arithmetic: Arithmetic, place: int) -> None:
        self.arithmetic, self.place = arithmetic, place

    @property
    def value(self) -> Any:
        return self.arithmetic.values[self.place]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance(number, float)` answers as it would for the value."""
        return type(self.value)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __neg__, __pos__, __abs__ = map(_recorded, (operator.neg, operator.pos, abs))
    __floor__, __ceil__ = map(_recorded, (math.floor, math.ceil))

    __lt__, __le__, __eq__ = map(_answered, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_answered, (operator.gt, operator.ge, operator.ne))
    __bool__, __float__, __int__, __round__ = map(_answered, (bool, float, int, round))
    __hash__, __repr__, __str__, __index__ = map(_answered, (hash, repr, str, operator.index))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.arithmetic.look_at(self), name)


def plain(value: Any) -> Any:
    """The present value of a `Number`, for finding a dtype; anything else as it is."""
    return value.value if type(value) is Number else value
