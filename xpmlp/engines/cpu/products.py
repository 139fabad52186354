"""The two kernels that multiply matrices. Each number's sum runs in one order, whatever the block.

`Outer` is the usual one. `Dot` serves where a result is too narrow to fill its vectors.
"""

from dataclasses import dataclass
from enum import Enum, auto
from itertools import product
from typing import Any

from xpmlp.compiler.operands import InPlace
from xpmlp.engines.cpu.ir import Value, Variable
from xpmlp.engines.cpu.memory import KernelFunction, Pointer
from xpmlp.engines.cpu.operations import OPERATIONS, across_lanes
from xpmlp.engines.cpu.pairs import WORD, multiply_add
from xpmlp.engines.cpu.target import Target

DEPTH = 512
"""How much of the sum `Outer` takes at a time, so that a panel of `b` stays in the L2 cache."""
AHEAD = 512


class Far(Enum):
    """An operand of `Outer` that is beyond the L2 cache, so that it is worth asking for early."""

    ROWS_OF_A = auto()
    LONG_ROWS_OF_B = auto()
    PANELS_OF_B = auto()


def _types(dtype: str) -> tuple[str, str, int]:
    """For operands of `dtype`: what a lane is read as, what it is summed in, and its steps."""
    return (WORD, "float32", 2) if dtype == "bfloat16" else (dtype, dtype, 1)


class _Operand:
    """The matrix that a product reads by vectors.

    Arguments: a matrix; or in place a table, a column of indices, and the scale if there is one.
    """

    def __init__(self, f: KernelFunction, dtype: str, in_place: InPlace | None) -> None:
        self._dtype, self._in_place = dtype, in_place
        self._source: Any = f.table(in_place.dtype) if in_place else f.matrix(dtype)
        self._indices = f.matrix("int64").start if in_place else None
        self._scale = f.word(dtype) if in_place and in_place.scaled else None

    def row(self, i: Value) -> Pointer:
        return self._source.row(i if self._indices is None else self._indices[i])  # type: ignore[no-any-return]

    def load(self, start: Pointer, lanes: int, left: Value | None) -> Value:
        vector = start.load_first(left, lanes).cast(self._dtype)
        return vector if self._scale is None else vector * self._scale


@dataclass(frozen=True)
class Outer:
    """c = a @ b, as a sum of outer products over a tile of `rows` by `vectors` registers.

    Arguments: a, the stride between its columns (so it may be transposed), b, c, the rows, the
    length of the sum, the columns, and whether to add to what c holds.
    """

    dtype: str
    rows: int
    vectors: int
    ragged: bool = False
    """The last vector reaches past the columns, into memory that is not padding."""
    in_place: InPlace | None = None
    far: Far | None = None

    def write(self, target: Target) -> KernelFunction:
        read, summed, steps = _types(self.dtype)
        f, lanes = KernelFunction(), target.lanes(summed)
        a, a_step = f.matrix(read), f.word()
        b, c = _Operand(f, read, self.in_place), f.matrix(summed)
        n_rows, depth = f.varying(), (f.varying() + (steps - 1)) / steps
        n_cols, adding = f.word(), f.varying().differs(0)

        def tile(i: Value, j: Value, start: Value, height: int, *, last: bool) -> None:
            # Rows past the end repeat the last one, and write the same numbers over it.
            rows = [(i + r).call("smin", n_rows - 1) if last else i + r for r in range(height)]
            cols = [j + v * lanes for v in range(self.vectors)]
            left = [*[None] * (self.vectors - 1), n_cols - cols[-1] if self.ragged else None]
            cells = list(product(range(height), range(self.vectors)))
            sums = {cell: Variable(f.constant(0, summed, lanes)) for cell in cells}
            a_rows = [a.row(row) for row in rows]
            later_a, part = a.row(i + 2 * height), (i / height & (self.vectors - 1)) * lanes
            with f.loop(start, (start + DEPTH).call("smin", depth)) as k:
                b_row, offset = b.row(k), k * a_step
                for place in self._coming(later_a, b_row + j, k, part, lanes):
                    place.prefetch(to_write=False)
                vectors = [b.load(b_row + col, lanes, n) for col, n in zip(cols, left, strict=True)]
                for r, a_row in enumerate(a_rows):
                    scalar = a_row[offset].splat(lanes)
                    for v, vector in enumerate(vectors):
                        sums[r, v].set(multiply_add(scalar, vector, sums[r, v].get(), target))
            corners = [c.row(row) + j for row in rows]
            places = {(r, v): corners[r] + v * lanes for r, v in cells}
            with f.when(adding | (start > 0)):
                for cell in cells:
                    sums[cell].set(sums[cell].get() + places[cell].load(lanes))
            for r, v in cells:
                places[r, v].store(sums[r, v].get(), left[v])

        # Eight sums keep two FMA units busy, so a tile for the leftover rows needs no more.
        short = min(self.rows, -(-8 // self.vectors), 4)
        tall_rows = n_rows / self.rows * self.rows if short < self.rows else 0
        with f.loop(0, depth, DEPTH) as start, f.loop(0, n_cols, self.vectors * lanes) as j:
            if short < self.rows:
                with f.loop(0, tall_rows, self.rows) as i:
                    tile(i, j, start, self.rows, last=False)
            with f.loop(tall_rows, n_rows, short) as i:
                tile(i, j, start, short, last=True)
        return f

    def _coming(
        self, later_a: Pointer, b: Pointer, k: Value, part: Value, lanes: int
    ) -> list[Pointer]:
        """What to ask for at step `k` of a tile's sum, where it reads the vectors at `b`."""
        if self.far is Far.ROWS_OF_A:  # They lie end to end.
            return [later_a + k * self.rows]
        if self.far is Far.LONG_ROWS_OF_B:
            return [b + (AHEAD + v * lanes) for v in range(self.vectors)]
        if self.far is Far.PANELS_OF_B:  # Each tile asks for one vector of the next panel.
            return [b + part + self.vectors * lanes]
        return []


@dataclass(frozen=True)
class Dot:
    """c = a @ b.T, as dot products of `rows` rows of a with `cols` rows of b at a time.

    Arguments: a, b, c, the rows, the length of the sum, and the columns.
    """

    dtype: str
    rows: int
    cols: int
    in_place: InPlace | None = None
    interleaved: bool = False
    """Whether the product is a @ b, for a b of exactly `cols` columns and no padding."""

    def write(self, target: Target) -> KernelFunction:
        read, summed, steps = _types(self.dtype)
        f, lanes = KernelFunction(), target.lanes(summed)
        a, b, c = _Operand(f, read, self.in_place), f.matrix(read), f.matrix(summed)
        n_rows, depth, n_cols = f.varying(), (f.word() + (steps - 1)) / steps, f.varying()
        with f.loop(0, n_cols, self.cols) as j, f.loop(0, n_rows, self.rows) as i:
            rows = [(i + r).call("smin", n_rows - 1) for r in range(self.rows)]
            a_rows = [a.row(row) for row in rows]
            b_rows = [b.row((j + s).call("smin", n_cols - 1)) for s in range(self.cols)]
            zero = f.constant(0, summed, lanes)
            sums = [[Variable(zero) for _ in b_rows] for _ in a_rows]

            def add(k: Value, left: Value | None) -> None:
                if self.interleaved:
                    vectors = self._columns(b.row(k), left, lanes)
                else:
                    vectors = [(b_row + k).load_first(left, lanes) for b_row in b_rows]
                for a_row, totals in zip(a_rows, sums, strict=True):
                    x = a.load(a_row + k, lanes, left)
                    for y, total in zip(vectors, totals, strict=True):
                        total.set(multiply_add(x, y, total.get(), target))

            full = depth & -lanes
            with f.loop(0, full, lanes) as k:
                add(k, None)
            with f.when(full < depth):
                add(full, depth - full)
            results = [[total.get() for total in totals] for totals in sums]
            self._store([c.row(row) + j for row in rows], results, n_cols - j)
        return f

    def _columns(self, start: Pointer, left: Value | None, lanes: int) -> list[Value]:
        n = self.cols
        mixed = start.load_first(None if left is None else left * n, lanes * n)
        return [mixed.shuffle(mixed, range(s, lanes * n, n)) for s in range(n)]

    def _store(self, rows: list[Pointer], sums: list[list[Value]], left: Value) -> None:
        width = 1 << (self.cols - 1).bit_length()
        padded = [total for totals in sums for total in (totals + totals)[:width]]
        packed = across_lanes(padded, OPERATIONS["add"])
        lanes = packed[0].lanes
        for r, row in enumerate(rows):
            for s in range(0, width, lanes):
                vector, lane = divmod(r * width + s, lanes)
                picks = range(lane, lane + min(width, lanes))
                result = packed[vector].shuffle(packed[vector], picks)
                (row + s).store(result, left - s if width > 1 else None)
