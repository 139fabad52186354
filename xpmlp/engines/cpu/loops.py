"""Kernels that take each element once: a fused formula, a fold down the rows, and a transpose."""

from dataclasses import dataclass
from typing import Any

from xpmlp.compiler.formula import Term
from xpmlp.compiler.graph import REDUCTIONS
from xpmlp.engines.cpu.ir import Value, Variable
from xpmlp.engines.cpu.memory import KernelFunction, Pointer, first_lanes
from xpmlp.engines.cpu.operations import NEUTRAL, OPERATIONS, across_lanes
from xpmlp.engines.cpu.target import Target

AHEAD = 1024
"""Bytes ahead of a write at which lines are asked for: another core may take 300 ns to yield."""


@dataclass(frozen=True)
class Map:
    """A formula, over rows and then vectors of columns.

    Arguments: rows, columns, and whatever each term reads in `_Mapper.argument`.
    """

    terms: tuple[Term, ...]
    lanes: int
    down: bool
    """There is one column. It is contiguous, so the vectors run down it."""

    def write(self, target: Target) -> KernelFunction:
        f = KernelFunction()
        rows, cols = f.varying(), f.word()
        mapper = _Mapper(self, f)
        mapper.compute(by_row=False, by_col=False)
        if self.down:
            with f.loop(0, rows, self.lanes) as i:
                mapper.move(0, i, rows - i)
                mapper.compute(by_row=True, by_col=False)
            return f
        with f.loop(0, rows) as i:
            mapper.move(i)
            mapper.compute(by_row=True, by_col=False)
            totals = mapper.begin_reductions()
            with f.loop(0, cols, self.lanes) as j:
                mapper.move(i, j, cols - j)
                mapper.compute(by_row=None, by_col=True)
                mapper.add_to(totals)
            mapper.end_reductions(totals)
        return f


class _Mapper:
    """Writes each term of a formula in the outermost loop where it can be computed."""

    def __init__(self, kernel: Map, f: KernelFunction) -> None:
        self.f, self.kernel = f, kernel
        self.arguments = [self.argument(term) for term in kernel.terms]
        self.values: dict[int, Value] = {}
        self.move(0)

    def argument(self, term: Term) -> Any:
        if term.op in ("load", "write", *REDUCTIONS):
            return self.f.matrix(term.dtype)
        if term.op == "take":
            return self.f.table(term.dtype)
        if term.op == "constant":
            return self.f.word(term.dtype)
        return self.f.varying() if term.op in ("batch_size", "sweep", "positions") else None

    def move(self, row: Any, offset: Any = 0, left: Value | None = None) -> None:
        """Go to a row, and to the vector at `offset`, from which `left` elements remain."""
        self.row, self.offset, self.left = row, offset, left
        self.lanes = 1 if left is None else self.kernel.lanes

    def compute(self, *, by_row: bool | None, by_col: bool) -> None:
        for i, term in enumerate(self.kernel.terms):
            if (
                term.op not in REDUCTIONS
                and term.by_col == by_col
                and by_row in (term.by_row, None)
            ):
                self.values[i] = self.value(term, self.arguments[i])

    def value(self, term: Term, argument: Any) -> Any:
        args = [self.values[i] for i in term.args]
        edge = self.left if term.outside else None
        match term.op:
            case "constant" | "batch_size" | "sweep":
                return argument
            case "positions" | "arange":
                start = self.offset if argument is None else argument + self.row + self.offset
                start = self.f.alike(start)[0].cast(term.dtype)
                return (
                    start + self.f.vector(range(self.lanes), term.dtype)
                    if self.lanes > 1
                    else start
                )
            case "load":
                start = argument.row(self.row if term.by_row else 0) + self.offset
                return start.load(self.lanes, edge)
            case "take" if args[0].lanes > 1:
                return argument.row(args[0]).gather()
            case "take":
                return (argument.row(args[0]) + (self.offset if term.by_col else 0)).load(
                    self.lanes if term.by_col else 1, edge
                )
            case "write":
                # Past the end of a block of a column lies another worker's block, not padding.
                where = argument.row(self.row) + self.offset
                if term.by_row and term.by_col:
                    (Pointer(where.address, "uint8") + AHEAD).prepare_to_write()
                return where.store(
                    args[0].splat(self.lanes), self.left if self.kernel.down else edge
                )
            case "cast":
                return args[0].cast(term.dtype)
        return OPERATIONS[term.op](*args)

    def begin_reductions(self) -> dict[int, Variable]:
        return {
            i: Variable(self.f.constant(NEUTRAL[term.op], term.dtype, self.kernel.lanes))
            for i, term in enumerate(self.kernel.terms)
            if term.op in REDUCTIONS
        }

    def add_to(self, totals: dict[int, Variable]) -> None:
        for i, total in totals.items():
            term = self.kernel.terms[i]
            more = self.values[term.args[0]]
            more = self._within_row(more, NEUTRAL[term.op])
            total.set(OPERATIONS[REDUCTIONS[term.op]](more, total.get()))

    def _within_row(self, vector: Value, neutral: float) -> Any:
        """A branch, so that only the last vector of a row pays for a mask."""
        left, lanes = self.f.alike(self.left)[0], self.lanes
        return self.f.either(
            left >= lanes, lambda: vector, lambda: first_lanes(left, lanes).where(vector, neutral)
        )

    def end_reductions(self, totals: dict[int, Variable]) -> None:
        for i, total in totals.items():
            [result] = across_lanes([total.get()], OPERATIONS[REDUCTIONS[self.kernel.terms[i].op]])
            self.arguments[i].row(self.row).store(result)


@dataclass(frozen=True)
class Fold:
    """A reduction down the rows, in order, of a matrix that is `count / every` rows high.

    Arguments: source, result, count, every, columns, and whether to go on from the last result.
    """

    reduction: str
    dtype: str
    vectors: int
    """How many it takes side by side, so that no addition waits for the last."""

    def write(self, target: Target) -> KernelFunction:
        f, lanes = KernelFunction(), target.lanes(self.dtype)
        source, result = f.matrix(self.dtype), f.matrix(self.dtype).start
        count, every, cols, going_on = f.varying(), f.word(), f.varying(), f.varying().differs(0)
        operation, rows = OPERATIONS[REDUCTIONS[self.reduction]], (count + every - 1) / every
        neutral = f.constant(NEUTRAL[self.reduction], self.dtype, lanes)
        with f.loop(0, cols, self.vectors * lanes) as j:
            totals = {j + v * lanes: Variable(neutral) for v in range(self.vectors)}
            with f.loop(0, rows) as i:
                for col, total in totals.items():
                    total.set(operation((source.row(i) + col).load(lanes), total.get()))
            with f.when(going_on):
                for col, total in totals.items():
                    total.set(operation((result + col).load(lanes), total.get()))
            for col, total in totals.items():
                (result + col).store(total.get(), cols - col)
        return f


@dataclass(frozen=True)
class Transpose:
    """Arguments: source, result, and the result's rows and columns."""

    dtype: str
    lanes: int
    down: bool
    """The result has one column, and so no padding."""
    outside: bool
    """The source has none."""

    def write(self, target: Target) -> KernelFunction:
        f, lanes = KernelFunction(), self.lanes
        source, result = f.matrix(self.dtype), f.matrix(self.dtype)
        rows, cols = f.varying(), f.word()
        with f.loop(0, rows, lanes) as i:
            left = rows - i if self.outside else None
            if self.down:
                (result.start + i).store((source.start + i).load(lanes, left), rows - i)
            else:
                with f.loop(0, cols, lanes) as j:
                    starts = [source.row((j + k).call("smin", cols - 1)) + i for k in range(lanes)]
                    square = _transposed([start.load_first(left, lanes) for start in starts])
                    # Rows past the end land on the last one, which is written after them.
                    for k in reversed(range(lanes)):
                        (result.row((i + k).call("smin", rows - 1)) + j).store(square[k])
        return f


def _transposed(square: list[Value]) -> list[Value]:
    """Interleaving each row with the one half a square below, log2(n) times, is a transpose."""
    n, half = len(square), len(square) // 2
    picks = [[start + k // 2 + k % 2 * n for k in range(n)] for start in (0, half)]
    for _ in range(n.bit_length() - 1):
        square = [square[k].shuffle(square[k + half], pick) for k in range(half) for pick in picks]
    return square
