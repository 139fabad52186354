"""Kernels that follow indices: one reads the rows that they name, and one adds to those rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xpmlp.engines.cpu.ir import Function, Value, Variable
from xpmlp.engines.cpu.memory import KernelFunction, Matrix, Pointer, Table, first_lanes
from xpmlp.engines.cpu.target import Target

IDS_AT_ONCE = 16


@dataclass(frozen=True)
class Lookup:
    """Lays the rows of a table that each row of ids names side by side.

    Arguments: the table, how far it moves from one row of ids to the next, the ids, the result,
    and the rows and columns of the ids.
    """

    dtype: str
    id_dtype: str
    width: int
    lanes: int

    def write(self, target: Target) -> KernelFunction:
        f = KernelFunction()
        table, step = f.table(self.dtype), f.word()
        ids, result = f.matrix(self.id_dtype), f.matrix(self.dtype)
        n_rows, n_ids = f.varying(), f.word()
        with f.loop(0, n_rows) as i:
            own = Table(Matrix(table.matrix.start + i * step, table.matrix.stride), table.last)
            chosen, results = ids.row(i), result.row(i)

            def copy(row: Pointer, k: Value) -> None:
                to = results + k * self.width
                _each_vector(
                    f, self.width, self.lanes, lambda j, n: (to + j).store((row + j).load(n))
                )

            # Narrow rows cost less to copy than to find, so those are found by vectors.
            together = n_ids & -IDS_AT_ONCE if self.width < self.lanes else 0
            if self.width < self.lanes:
                with f.loop(0, together, IDS_AT_ONCE) as k:
                    rows = own.row((chosen + k).load(IDS_AT_ONCE).cast("int64"))
                    for lane, row in enumerate(_each_lane(rows)):
                        copy(row, k + lane)
            with f.loop(together, n_ids) as k:
                copy(own.row(chosen[k].cast("int64")), k)
        return f


@dataclass(frozen=True)
class SegmentSum:
    """A block of the sums. It looks through all the ids for its own, and adds their values in turn.

    Arguments: the values, the distance from one id's to the next, the ids, their rows and
    columns, and the result, with its first row and its rows.
    """

    dtype: str
    id_dtype: str
    width: int
    lanes: int

    def write(self, target: Target) -> KernelFunction:
        f = KernelFunction()
        values, step, ids = f.matrix(self.dtype), f.word(), f.matrix(self.id_dtype)
        id_rows, id_cols = f.varying(), f.varying()
        result, first, n_rows = f.matrix(self.dtype), f.varying(), f.varying()

        size = n_rows * result.stride
        with f.loop(0, size, self.lanes) as j:
            (result.start + j).store(f.constant(0, self.dtype, self.lanes), size - j)
        with f.loop(0, id_rows) as i, f.loop(0, id_cols, IDS_AT_ONCE) as k:
            chosen, terms = ids.row(i) + k, values.row(i) + k * step
            rows = chosen.load(IDS_AT_ONCE, id_cols - k).cast("int64") - first
            own = (rows.cast("uint64") < n_rows) & first_lanes(id_cols - k, IDS_AT_ONCE)
            bits = Variable(f.emit("uint16", 1, f"bitcast {own} to i16").cast("int64"))

            def add(total: Pointer, lane: Any) -> None:
                def add_vector(j: Any, n: int) -> None:
                    (total + j).store((total + j).load(n) + (terms + step * lane + j).load(n))

                _each_vector(f, self.width, self.lanes, add_vector)

            if self.width < self.lanes:
                with f.when(bits.get().equals(2**IDS_AT_ONCE - 1)):
                    for lane, total in enumerate(_each_lane(result.row(rows))):
                        add(total, lane)
                    bits.set(0)
            with f.repeat(lambda: bits.get().differs(0)):
                lowest = f.call("llvm.cttz.i64", [bits.get(), f.constant(1, "bool")], "int64")
                bits.set(bits.get() & (bits.get() - 1))
                # Still in the block, even if another thread has since changed the caller's id.
                row = (chosen[lowest].cast("int64") - first).call("umin", n_rows - 1)
                add(result.row(row), lowest)
        return f


def _each_lane(pointers: Pointer) -> list[Pointer]:
    return [Pointer(address, pointers.dtype) for address in pointers.address.split(IDS_AT_ONCE)]


def _each_vector(f: Function, width: int, lanes: int, body: Callable[[Any, int], None]) -> None:
    """`body(start, lanes)` for vectors that cover exactly `width` elements."""
    whole = width - width % lanes
    if whole:
        with f.loop(0, whole, lanes) as j:
            body(j, lanes)
    if whole < width:
        body(whole, width - whole)
