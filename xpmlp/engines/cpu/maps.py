"""The kernel for a fused formula."""

from dataclasses import dataclass
from typing import Any

from xpmlp.compiler.formula import Term
from xpmlp.compiler.graph import REDUCTIONS, neutral
from xpmlp.engines.cpu.ir import Value, Variable, joined
from xpmlp.engines.cpu.memory import KernelFunction, Pointer, first_lanes
from xpmlp.engines.cpu.operations import OPERATIONS, across_lanes
from xpmlp.engines.cpu.target import Target

AHEAD = 1024
"""Bytes ahead of a write at which lines are asked for: another core may take 300 ns to yield."""
CELLS_AHEAD, MOST_ROWS_AHEAD = 1024, 16
"""How far ahead the rows that are gathered are asked for. No processor can guess them."""
SCALARS = "constant", "batch_size", "sweep"


@dataclass(frozen=True)
class Map:
    """A formula, over rows and then vectors of columns.

    Arguments: rows, columns, and whatever each term reads in `_Mapper.argument`.
    """

    terms: tuple[Term, ...]
    lanes: int
    down: bool
    """There is one column. It is contiguous, so the vectors run down it."""
    abreast: int = 1
    """Rows taken together. In a long formula, each instruction would wait for the last."""

    def write(self, target: Target) -> KernelFunction:
        f = KernelFunction()
        n_rows, n_cols = f.varying(), f.word()
        mapper = _Mapper(self, f)
        mapper.compute(by_row=False, by_col=False)
        if self.down:
            with f.loop(0, n_rows, self.lanes) as i:
                mapper.move([0], i, n_rows - i)
                mapper.compute(by_row=True, by_col=False)
            return f
        gap = (CELLS_AHEAD / n_cols).call("smin", MOST_ROWS_AHEAD) + self.abreast
        with f.loop(0, n_rows, self.abreast) as i:
            # Rows past the end repeat the last one, and write the same numbers over it.
            rows = [i, *((i + r).call("smin", n_rows - 1) for r in range(1, self.abreast))]
            mapper.move(rows)
            mapper.compute(by_row=True, by_col=False)
            mapper.look_ahead([(row + gap).call("smin", n_rows - 1) for row in rows])
            totals = mapper.begin_reductions()
            with f.loop(0, n_cols, self.lanes) as j:
                mapper.move(rows, j, n_cols - j)
                mapper.compute(by_row=None, by_col=True)
                mapper.add_to(totals)
            mapper.end_reductions(totals)
        return f


class _Mapper:
    """Writes each term of a formula in the outermost loop where it can be computed.

    A term that is read has a value for each row. One that is computed has those end to end.
    """

    def __init__(self, kernel: Map, f: KernelFunction) -> None:
        self.f, self.kernel = f, kernel
        self.arguments = [self.argument(term) for term in kernel.terms]
        self.values: dict[int, list[Value]] = {}
        self.coming: dict[int, list[Pointer]] = {}
        self.move([0])

    def argument(self, term: Term) -> Any:
        if term.op in ("load", "write", *REDUCTIONS):
            return self.f.matrix(term.dtype)
        if term.op == "take":
            return self.f.table(term.dtype)
        if term.op == "constant":
            return self.f.word(term.dtype)
        return self.f.varying() if term.op in ("batch_size", "sweep", "positions") else None

    def move(self, rows: list[Any], offset: Any = 0, left: Value | None = None) -> None:
        """Go to some rows, and to the vector at `offset`, from which `left` elements remain."""
        self.rows, self.offset, self.left = rows, offset, left
        self.lanes = 1 if left is None else self.kernel.lanes

    def look_ahead(self, rows: list[Value]) -> None:
        terms = self.kernel.terms
        for i, term in enumerate(terms):
            chooser = terms[term.args[0]] if term.op == "take" and term.outside else None
            if chooser and chooser.op == "load" and chooser.by_row:
                indices = (self.arguments[term.args[0]].row(row).load() for row in rows)
                self.coming[i] = [self.arguments[i].row(index) for index in indices]

    def compute(self, *, by_row: bool | None, by_col: bool) -> None:
        for i, term in enumerate(self.kernel.terms):
            if term.op in REDUCTIONS or term.by_col != by_col or by_row not in (term.by_row, None):
                continue
            for start in self.coming.get(i, ()):
                (start + self.offset).prefetch(to_write=False)
            if term.op == "write":
                self._write(term, self.arguments[i])
            elif term.op in SCALARS:
                self.values[i] = [self.arguments[i]]
            elif term.op in ("load", "take", "positions", "arange"):
                rows = range(len(self.rows) if term.by_row else 1)
                self.values[i] = [self._read(term, self.arguments[i], r) for r in rows]
            else:
                args = [self._whole(arg) for arg in term.args]
                cast = term.op == "cast"
                self.values[i] = [args[0].cast(term.dtype) if cast else OPERATIONS[term.op](*args)]

    def _read(self, term: Term, argument: Any, r: int) -> Any:
        row, edge = self.rows[r] if term.by_row else 0, self.left if term.outside else None
        if term.op == "load":
            return (argument.row(row) + self.offset).load(self.lanes, edge)
        if term.op == "take":
            indices = self.values[term.args[0]]
            start = argument.row(index := indices[r % len(indices)])
            if index.lanes > 1:
                return start.gather()
            return (start + self.offset).load(self.lanes, edge) if term.by_col else start.load()
        first = self.offset if argument is None else argument + row + self.offset
        first = self.f.alike(first)[0].cast(term.dtype)
        return first + self.f.vector(range(self.lanes), term.dtype) if self.lanes > 1 else first

    def _write(self, term: Term, matrix: Any) -> None:
        vectors = self._whole(term.args[0]).splat(len(self.rows) * self.lanes)
        if term.dtype == "bfloat16":  # A product reads an odd last column with the one after it.
            vectors = self._within_row(vectors, 0)
        for row, vector in zip(self.rows, vectors.split(len(self.rows)), strict=True):
            where = matrix.row(row) + self.offset
            if term.by_row and term.by_col:
                (Pointer(where.address, "uint8") + AHEAD).prefetch(to_write=True)
            # Past the end of a block of a column lies another worker's block, not padding.
            where.store(vector, self.left if self.kernel.down or term.outside else None)

    def _whole(self, i: int) -> Value:
        """A term's vectors for all the rows, end to end; or a scalar, if it is one for all."""
        values, n = self.values[i], len(self.rows)
        if len(values) == 1 and values[0].lanes in (1, n * self.lanes):
            return values[0]
        return joined([value.splat(self.lanes) for value in values] * (n // len(values)))

    def begin_reductions(self) -> dict[int, Variable]:
        lanes = self.kernel.lanes * len(self.rows)
        return {
            i: Variable(self.f.constant(neutral(term.op, term.dtype), term.dtype, lanes))
            for i, term in enumerate(self.kernel.terms)
            if term.op in REDUCTIONS
        }

    def add_to(self, totals: dict[int, Variable]) -> None:
        for i, total in totals.items():
            term = self.kernel.terms[i]
            more = self._whole(term.args[0]).splat(len(self.rows) * self.lanes)
            more = self._within_row(more, neutral(term.op, term.dtype))
            total.set(OPERATIONS[REDUCTIONS[term.op]](more, total.get()))

    def _within_row(self, vector: Value, fill: float) -> Any:
        """A branch, so that only the last vector of a row pays for a mask."""
        left, n = self.f.alike(self.left)[0], len(self.rows)

        def masked() -> Value:
            mask = first_lanes(left, self.lanes)
            return joined([mask.where(part, fill) for part in vector.split(n)])

        return self.f.either(left >= self.lanes, lambda: vector, masked)

    def end_reductions(self, totals: dict[int, Variable]) -> None:
        for i, total in totals.items():
            operation, n = OPERATIONS[REDUCTIONS[self.kernel.terms[i].op]], len(self.rows)
            results = joined(across_lanes(total.get().split(n), operation)).split(n)
            for row, result in zip(self.rows, results, strict=True):
                self.arguments[i].row(row).store(result)
