"""The graph's elementwise operations, in IR. But for denormals, they give what NumPy's do."""

import operator
from collections.abc import Callable
from typing import Any

from xpmlp.engines.cpu import elementary
from xpmlp.engines.cpu.ir import BITS, Value


def _extreme(x: Value, y: Value, x_wins: Value) -> Value:
    chosen = x_wins.where(x, y)
    return x.differs(x).where(x, chosen) if x.is_float else chosen


def _abs(x: Value) -> Value:
    return x.call("fabs") if x.is_float else (x < 0).where(-x, x)


def _floor_divide(x: Value, y: Value) -> Value:
    # The processor traps on these two divisors, and padding may hold anything.
    by_zero, negates = y.equals(0), y.equals(-1) if y.is_signed else y.equals(0)
    quotient = x / (by_zero | negates).where(1, y)
    quotient = quotient - ((quotient * y).differs(x) & ((x ^ y) < 0)).cast(x.dtype)
    return by_zero.where(0, negates.where(-x, quotient))


def _remainder(x: Value, y: Value) -> Any:
    def by_division() -> Value:
        return y.equals(0).where(0, x - _floor_divide(x, y) * y)

    if y.lanes >= x.lanes:
        return by_division()
    # Division takes a lane at a time, and a hash table's size is usually a power of two.
    return x.f.either((y > 0) & (y & (y - 1)).equals(0), lambda: x & (y - 1), by_division)


def _in_reach(shift: Value) -> Value:
    return (shift >= 0) & (shift < BITS[shift.dtype])


OPERATIONS: dict[str, Callable[..., Value]] = {
    "copy": lambda x: x,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "negative": operator.neg,
    "abs": _abs,
    "maximum": lambda x, y: _extreme(x, y, x > y),
    "minimum": lambda x, y: _extreme(x, y, x < y),
    "pow": lambda x, y: x.call("pow", y),
    "copysign": lambda x, y: x.call("copysign", y),
    "floor": lambda x: x.call("floor"),
    "ceil": lambda x: x.call("ceil"),
    "trunc": lambda x: x.call("trunc"),
    "round": lambda x: x.call("rint"),
    "sqrt": lambda x: x.call("sqrt"),
    "exp": elementary.exp,
    "expm1": elementary.expm1,
    "log": elementary.log,
    "log1p": elementary.log1p,
    "tanh": elementary.tanh,
    "sin": elementary.sin,
    "cos": elementary.cos,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "where": Value.where,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_invert": operator.invert,
    "bitwise_left_shift": lambda x, y: _in_reach(y).where(x << y, 0),
    "bitwise_right_shift": lambda x, y: _in_reach(y).where(x >> y, -(x < 0).cast(x.dtype)),
}


def across_lanes(vectors: list[Value], operation: Callable[[Value, Value], Value]) -> list[Value]:
    """Reduce each of a power of two of vectors to one lane, and return those lanes, in order."""
    for _ in range(vectors[0].lanes.bit_length() - 1):
        # Each round halves the lanes of every original vector, and packs two vectors into one.
        width = vectors[0].lanes * min(len(vectors), 2)
        pairs = zip(vectors[0::2], vectors[1::2] or vectors, strict=True)
        even, odd = range(0, width, 2), range(1, width, 2)
        vectors = [operation(x.shuffle(y, even), x.shuffle(y, odd)) for x, y in pairs]
    return vectors
