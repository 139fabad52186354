"""Two kernels that take each element once: a fold down the rows, and a transpose."""

from dataclasses import dataclass

from xpmlp.compiler.graph import REDUCTIONS, neutral
from xpmlp.engines.cpu.ir import Value, Variable
from xpmlp.engines.cpu.memory import KernelFunction
from xpmlp.engines.cpu.operations import OPERATIONS
from xpmlp.engines.cpu.target import Target


@dataclass(frozen=True)
class Fold:
    """A reduction down the rows, in order, of a matrix that is `count / every` rows high.

    Arguments: source, result, count, every, columns, and whether to go on from the last result.
    """

    reduction: str
    dtype: str
    vectors: int
    """How many it takes side by side, so that no addition waits for the last."""
    outside: bool = False
    """The source has no padding."""

    def write(self, target: Target) -> KernelFunction:
        f, lanes = KernelFunction(), target.lanes(self.dtype)
        source, result = f.matrix(self.dtype), f.matrix(self.dtype).start
        count, every, cols, going_on = f.varying(), f.word(), f.varying(), f.varying().differs(0)
        operation, rows = OPERATIONS[REDUCTIONS[self.reduction]], (count + every - 1) / every
        start = f.constant(neutral(self.reduction, self.dtype), self.dtype, lanes)
        with f.loop(0, cols, self.vectors * lanes) as j:
            totals = {j + v * lanes: Variable(start) for v in range(self.vectors)}
            with f.loop(0, rows) as i:
                for col, total in totals.items():
                    vector = (source.row(i) + col).load(lanes, cols - col if self.outside else None)
                    total.set(operation(vector, total.get()))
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
                    square = transposed([start.load_first(left, lanes) for start in starts])
                    # Rows past the end land on the last one, which is written after them.
                    for k in reversed(range(lanes)):
                        (result.row((i + k).call("smin", rows - 1)) + j).store(square[k])
        return f


def transposed(square: list[Value]) -> list[Value]:
    """Interleaving each row with the one half a square below, log2(n) times, is a transpose."""
    n, half = len(square), len(square) // 2
    picks = [[start + k // 2 + k % 2 * n for k in range(n)] for start in (0, half)]
    for _ in range(n.bit_length() - 1):
        square = [square[k].shuffle(square[k + half], pick) for k in range(half) for pick in picks]
    return square
