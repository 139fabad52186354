"""The kernel for a sparse matrix, or its transpose, times a dense one."""

from dataclasses import dataclass

from xpmlp.engines.cpu.ir import Value, Variable
from xpmlp.engines.cpu.memory import KernelFunction, Pointer
from xpmlp.engines.cpu.target import Target

TOGETHER = 8
"""The rows of b come from far in memory, and this many can be on their way at once."""


@dataclass(frozen=True)
class SparseProduct:
    """Each entry adds a multiple of one row of b to one row of c, in the order they are stored.

    Arguments: the starts, stops, columns and values; b, c; the sparse rows, the block's first row
    and its rows, and the columns of c.
    """

    dtype: str
    flipped: bool
    down: bool
    """b and c have one column, and so no padding."""

    def write(self, target: Target) -> KernelFunction:
        f, lanes = KernelFunction(), 1 if self.down else target.lanes(self.dtype)
        dtypes = "int64", "int64", "int32", self.dtype
        starts, stops, columns, values = (f.matrix(dtype).start for dtype in dtypes)
        b, c = f.matrix(self.dtype), f.matrix(self.dtype)
        n_sparse_rows, first, n_rows, n_cols = f.varying(), f.varying(), f.varying(), f.word()

        def add(entries: list[Value], i: Value) -> None:
            """Add these entries' terms to their row of c, in one pass over that row."""
            places = [columns[entry].cast("int64") for entry in entries]
            factors = [values[entry].splat(lanes) for entry in entries]
            row = c.row(places[0] - first if self.flipped else i)
            with f.loop(0, n_cols, lanes) as j:
                total, left = (row + j).load(lanes), None if self.down else n_cols - j
                for place, factor in zip(places, factors, strict=True):
                    term = (b.row(i if self.flipped else place) + j).load(lanes, left)
                    total = factor.call("fmuladd", term, total)
                (row + j).store(total)

        with f.loop(0, n_rows) as i, f.loop(0, n_cols, lanes) as j:
            (c.row(i) + j).store(f.constant(0, self.dtype, lanes))
        with f.loop(0, n_sparse_rows) as i:
            start, stop = starts[i], stops[i]
            if self.flipped:  # Only the entries whose columns are the block's rows.
                start, stop = (_search(columns, start, stop, x) for x in (first, first + n_rows))
            else:
                end = stop - ((stop - start) & (TOGETHER - 1))
                with f.loop(start, end, TOGETHER) as entry:
                    add([entry + k for k in range(TOGETHER)], i)
                start = end
            with f.loop(start, stop) as entry:
                add([entry], i)
        return f


def _search(columns: Pointer, start: Value, stop: Value, wanted: Value) -> Value:
    """The first entry from `start` whose column is `wanted` or more, or else `stop`."""
    low, left = Variable(start), Variable(stop - start)
    with start.f.repeat(lambda: left.get() > 0):
        half = left.get() >> 1
        before = columns[low.get() + half].cast("int64") < wanted
        low.set(before.where(low.get() + left.get() - half, low.get()))
        left.set(half)
    return low.get()
