"""The kernel for the k-th largest entry of each row."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xpmlp.engines.cpu.elementary import FORMATS
from xpmlp.engines.cpu.ir import BITS, Value, Variable
from xpmlp.engines.cpu.memory import KernelFunction, Pointer, first_lanes
from xpmlp.engines.cpu.operations import across_lanes
from xpmlp.engines.cpu.target import Target


@dataclass(frozen=True)
class KthLargest:
    """Halves a range of thresholds until k entries reach one; the least of those is the answer.

    That takes about ten passes, and never more than the dtype has bits. NaN is the largest of all.
    Arguments: source, result, rows, columns and k.
    """

    dtype: str

    def write(self, target: Target) -> KernelFunction:
        f = KernelFunction()
        source, result = f.matrix(self.dtype), f.matrix(self.dtype)
        n_rows, n_cols, k = f.varying(), f.word(), f.word()
        with f.loop(0, n_rows) as i:
            row = _Row(source.row(i), n_cols, 2 * target.lanes(self.dtype))
            low, high = (Variable(_ordered(bound)) for bound in row.bounds(k))
            with f.repeat(lambda: low.get() < high.get()):
                middle = (low.get() | high.get()) - ((low.get() ^ high.get()) >> 1)
                threshold = _ordered(middle).reinterpret(self.dtype)
                reached = row.count(lambda x: ~(x < threshold))
                low.set((reached >= k).where(middle, low.get()))
                high.set((reached > k).where(high.get(), middle - 1))
            threshold = _ordered(low.get()).reinterpret(self.dtype)
            least = row.fold(lambda x, y: _lesser((x >= threshold).where(x, math.inf), y), math.inf)
            nans = row.count(lambda x: x.differs(x))
            result.row(i).store((nans >= k).where(math.nan, across_lanes([least], _lesser)[0]))
        return f


@dataclass(frozen=True)
class _Row:
    start: Pointer
    length: Value
    lanes: int

    def bounds(self, k: Value) -> tuple[Value, Value]:
        """Deal the row into k piles or more. Then k entries reach the least of their largest."""
        f, dtype = k.f, self.start.dtype
        low, high = (Variable(f.constant(x, dtype, self.lanes)) for x in (math.inf, -math.inf))
        piles = (k + self.lanes - 1) & -self.lanes
        with f.loop(0, piles, self.lanes) as j:
            largest = self.fold(lambda x, y: _greater(_lesser(x, math.inf), y), -math.inf, j, piles)
            low.set(_lesser(largest, low.get()))
            high.set(_greater(largest, high.get()))
        return across_lanes([low.get()], _lesser)[0], across_lanes([high.get()], _greater)[0]

    def count(self, test: Callable[[Value], Value]) -> Value:
        """How many entries pass `test`, which minus infinity must fail."""
        zeros = self.length.f.constant(0, FORMATS[self.start.dtype].integer, self.lanes)
        counts = self.fold(lambda x, n: test(x).where(n + 1, n), -math.inf, initial=zeros)
        return across_lanes([counts], Value.__add__)[0].cast("int64")

    def fold(
        self,
        merge: Callable[[Value, Value], Value],
        fill: float,
        first: Any = 0,
        step: Any = None,
        initial: Value | None = None,
    ) -> Value:
        """`merge(vector, total)` over the row, which goes on as `fill`, where the total begins."""
        f, lanes = self.length.f, self.lanes
        total = Variable(initial or f.constant(fill, self.start.dtype, lanes))
        j, last = Variable(f.alike(first)[0]), self.length - lanes
        with f.repeat(lambda: j.get() <= last):
            total.set(merge((self.start + j.get()).load(lanes), total.get()))
            j.set(j.get() + (step or lanes))
        with f.when((left := self.length - j.get()) > 0):
            rest = (self.start + j.get()).load_first(left, lanes)
            total.set(merge(first_lanes(left, lanes).where(rest, fill), total.get()))
        return total.get()


def _ordered(x: Value) -> Any:
    """A float's bits as an integer that is ordered as floats are. Done again, it gives the bits."""
    bits = x.reinterpret(FORMATS[x.dtype].integer) if x.is_float else x
    sign = BITS[bits.dtype] - 1
    return bits ^ ((bits >> sign) & (2**sign - 1))


def _lesser(x: Value, y: Any) -> Any:
    """The smaller of the two, or `y` if `x` is NaN."""
    return (x < y).where(x, y)


def _greater(x: Value, y: Value) -> Any:
    return (x > y).where(x, y)
