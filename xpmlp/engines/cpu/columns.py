"""Kernels that move numbers to other columns: for slices, joins, broadcasts and reshapes."""

from dataclasses import dataclass

from xpmlp.compiler.graph import REDUCTIONS, View, neutral
from xpmlp.engines.cpu.ir import Value, Variable
from xpmlp.engines.cpu.memory import KernelFunction, Pointer
from xpmlp.engines.cpu.operations import OPERATIONS
from xpmlp.engines.cpu.target import Target

VECTORS_UNROLLED = 4


@dataclass(frozen=True)
class Columns:
    """Copies a `View` of each row. Its axes are constants here, so it moves whole vectors.

    Arguments: source, result and rows; and for a reduction, its length and its stride.
    """

    dtype: str
    axes: tuple[tuple[int, int], ...]
    lanes: int
    outside: bool
    """The source has no padding."""
    reduction: str | None = None
    """How the view is reduced with others that lie after it; or None, for a plain copy."""

    def write(self, target: Target) -> KernelFunction:
        f = KernelFunction()
        source, result, n_rows = f.matrix(self.dtype), f.matrix(self.dtype), f.varying()
        length, stride = (f.word(), f.word()) if self.reduction else (1, 0)

        def move(start: Pointer, to: Pointer, columns: list[int]) -> None:
            parts = {j: columns[j : j + self.lanes] for j in range(0, len(columns), self.lanes)}
            if not self.reduction:
                for j, part in parts.items():
                    (to + j).store(self._read(start, part))
                return
            operation, zero = (
                OPERATIONS[REDUCTIONS[self.reduction]],
                neutral(self.reduction, self.dtype),
            )
            totals = {j: Variable(f.constant(zero, self.dtype, len(x))) for j, x in parts.items()}
            with f.loop(0, length) as k:
                for j, total in totals.items():
                    total.set(operation(self._read(start + k * stride, parts[j]), total.get()))
            for j, total in totals.items():
                (to + j).store(total.get())

        def walk(start: Pointer, to: Pointer, axes: tuple[tuple[int, int], ...]) -> None:
            """Loop along the outer axes, until what is left is short enough to write out."""
            view, most = View(0, axes), VECTORS_UNROLLED * self.lanes
            if view.size <= most:
                return move(start, to, view.columns())
            (n, step), inner, each = axes[0], axes[1:], view.size // axes[0][0]
            tile = max(most // each, 1)
            whole = n - n % tile
            with f.loop(0, whole, tile) as i:
                walk(start + i * step, to + i * each, View.of(0, [(tile, step), *inner]).axes)
            if whole < n:
                walk(start + whole * step, to + whole * each, ((n - whole, step), *inner))

        with f.loop(0, n_rows) as i:
            walk(source.row(i), result.row(i), self.axes)
        return f

    def _read(self, start: Pointer, columns: list[int]) -> Value:
        """A vector of `columns`, from one load for each run of them that a vector can span."""
        n, left, vector = len(columns), sorted(set(columns)), None
        while left:
            near = [column for column in left if column < left[0] + self.lanes]
            span = near[-1] - near[0] + 1
            run = (start + near[0]).load(span if self.outside else 1 << (span - 1).bit_length())
            picks = [column - near[0] if column in near else 0 for column in columns]
            part = run.splat(n) if span == 1 else run.shuffle(run, picks)
            blend = [lane + n * (column in near) for lane, column in enumerate(columns)]
            vector, left = (
                part if vector is None else vector.shuffle(part, blend),
                left[len(near) :],
            )
        assert vector is not None
        return vector


@dataclass(frozen=True)
class Reshape:
    """Arguments: the source and its columns; the result, its first row, its rows and columns."""

    dtype: str
    lanes: int

    def write(self, target: Target) -> KernelFunction:
        f = KernelFunction()
        source, source_cols, result = f.matrix(self.dtype), f.word(), f.matrix(self.dtype)
        first, n_rows, n_cols = f.varying(), f.varying(), f.word()
        with f.loop(0, n_rows) as i:
            place, j = (first + i) * n_cols, Variable(f.constant(0))
            row = Variable(place / source_cols)
            with f.repeat(lambda: j.get() < n_cols):
                col = place + j.get() - row.get() * source_cols
                run = (source_cols - col).call("smin", n_cols - j.get())
                with f.loop(0, run, self.lanes) as k:
                    vector = (source.row(row.get()) + col + k).load(self.lanes, run - k)
                    (result.row(i) + j.get() + k).store(vector, run - k)
                j.set(j.get() + run)
                row.set(row.get() + 1)
        return f
