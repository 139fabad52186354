"""What an engine does: it runs a pure function over batch after batch of rows."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.backend import library_of
from xpmlp.compiler.trace import Traced
from xpmlp.sparse import Sparse

LOG_LENGTH = 2**14
NONFINITE = "nonfinite"
"""A scalar that a program may log. It is NaN if what the program read may not all be finite."""
FINITE_PROOFS: dict[str, Callable[[Arrays], bool]] = {}
"""For each backend whose engine is in use and has one, a quick proof that arrays are all finite."""


def nonfinite_flag(arrays: Iterable[Array], xp: Namespace) -> Array:
    """A scalar to log as `NONFINITE`: 0 if all these arrays are finite, and otherwise NaN."""
    totals: list[Array] = []
    for x in arrays:  # Totals with as many rows share a loop, and then one sum down those.
        total = xp.sum(0 * x, axis=1, keepdims=True) if x.ndim == 2 else xp.sum(0 * x)
        is_alike = totals and _extents(total) == _extents(totals[-1])
        totals.append(total + totals.pop() if is_alike else total)
    return sum(xp.sum(total) for total in totals)


def _extents(x: Array) -> Any:
    return getattr(x, "extents", None) or x.shape


class Batch(Protocol):
    """Which rows a step is for."""

    @property
    def positions(self) -> Array:
        """The numbers of the batch's rows in the data, in turn: int64, of shape (rows,)."""

    @property
    def sweep(self) -> Array:
        """How many times the run has been through all the rows: an int64 scalar."""

    def rows_of(self, data: Array) -> Array:
        """This batch's rows of `data`: those that its `positions` number."""

    def order(self, function: Callable[[Array, Array], Array]) -> Array:
        """`function(positions, sweep)`, which gives a number for each position.

        It may read no state that a step changes, so an engine may call it for many steps at once.
        """


class Program(Protocol):
    """One step, as a pure function.

    It gets the job's data and state by name. Each array it returns is the next value of the state
    with that name, or a scalar to log, or a result: one with a row for each row of the batch, or
    any array under the name `RESULT`.
    """

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays: ...


@dataclass(frozen=True, eq=False)
class Picked:
    """Some `rows` of a dense `matrix`, uncopied. They are checked numbers: int64, on the host."""

    matrix: Array
    rows: Array
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.matrix.shape[1]

    @property
    def dtype(self) -> Any:
        return self.matrix.dtype

    def gathered(self) -> Array:
        """The rows in an array of their own, beside the matrix."""
        with (library := library_of(self.matrix)).active():
            return library.xp.take(self.matrix, library.asarray(self.rows), axis=0)


@dataclass(frozen=True)
class Job:
    """A program and what to run it on. No engine writes into these arrays."""

    program: Program
    data: Arrays
    """Matrices of `n_rows` rows, dense or `SciPySparse`, which are read where they lie.

    For the CUDA engine, they may instead all be `Picked`, with the same rows.
    """
    state: Arrays
    """Arrays of up to two dimensions, which an engine may copy into a layout of its own."""
    n_rows: int
    batch_size: int

    @property
    def steps_per_sweep(self) -> int:
        return -(-self.n_rows // self.batch_size)

    @property
    def picked_rows(self) -> Array | None:
        first = next(iter(self.data.values()), None)
        return first.rows if isinstance(first, Picked) else None

    @property
    def form(self) -> object:
        """What a compiled run takes for granted of its batches."""
        kinds = {k: (isinstance(x, Sparse), x.shape[1:], x.dtype) for k, x in self.data.items()}
        return self.batch_size, kinds

    def check_can_load(self, other: "Job") -> None:
        rows = {other.n_rows, *(x.shape[0] for x in other.data.values())}
        if other.form != self.form or len(rows) > 1 or other.n_rows < 1:
            raise ValueError(f"A run of {self.form} cannot load {rows} rows of {other.form}.")

    def batches_like(self, step: int) -> tuple[int, float]:
        """The size of this step's batch, and how many in a row, from it on, have that size."""
        full, short = divmod(self.n_rows, self.batch_size)
        index = step % self.steps_per_sweep
        return (
            (self.batch_size, full - index if short else math.inf) if index < full else (short, 1)
        )


def check_log_has_room(steps: int) -> None:
    """Refuse to go `steps` past the last reading of a run's logs, if they cannot hold so many."""
    if steps > LOG_LENGTH:
        raise ValueError(f"A run logs {LOG_LENGTH} steps, not {steps}. Read its logs sooner.")


class Run(Protocol):
    """A job in progress. After the last batch, which may be short, it starts at row 0 again."""

    @property
    def steps(self) -> int:
        """How many steps are done. If Ctrl-C ends `advance`, no step is left half done."""

    def advance(self, steps: int) -> None:
        """Take more steps. On a GPU they are only queued."""

    def logs(self) -> Arrays:
        """Each logged scalar as a NumPy array, with an entry for each step since the last call.

        This waits for the device. Call it at least every `LOG_LENGTH` steps, and before `load`.
        """

    def load(self, job: Job) -> None:
        """Keep the state, and count from step 0 again, on the data of a job of the same `form`."""

    def assign(self, state: Arrays) -> None:
        """Replace some of the state, with copies of arrays of the same shapes and dtypes.

        A GPU may make the copies as late as the run's next steps, so leave the arrays until then.
        """

    def peek(self, name: str) -> Array:
        """Part of the state, uncopied. Only read it, and only until the run is next used."""

    def join(self, other: "Run") -> None:
        """If it can, use the memory of a run with an equal state, from now on, as its own.

        Then to `assign` to one run what is peeked at in the other costs nothing.
        """

    def span(self, names: Collection[str]) -> Array | None:
        """One vector of host memory with these and their padding, if nothing else lies between.

        They must have one dtype. To write to it, or to what `peek` gives of it, is to assign.
        """

    def state(self, names: Iterable[str] | None = None) -> Arrays:
        """The current state, or some of it, in arrays that the run will not touch again."""

    def results(self) -> Arrays:
        """The results of the whole data, once a sweep is complete."""

    def explain(self) -> list[str]:
        """The plan, and then any generated source."""


class CompiledRun(Run, Protocol):
    precision: str | None
    """What the operands of some products are rounded to, if any are."""

    def set_constants(self, constants: Array) -> None:
        """Give the constants of the run's graph their values, before its first step or later."""


@dataclass
class Pace:
    """What a GPU's engine knows of how long steps take."""

    first_stride: int = 1
    """So many steps are known to take only a moment."""
    clocks: tuple[Callable[[], float], Callable[[], float]] | None = None
    """Where runs share launches: the time, and the seconds that the card has been waited for."""


class QueuedRun(CompiledRun, Protocol):
    """A compiled run on a GPU. Its state may be given in host arrays."""

    pace: Pace

    def prefetch(self, names: Collection[str]) -> None:
        """Queue the copies that `state` will give, if it is asked before the state changes."""

    def checked_state(self, names: Collection[str]) -> tuple[Arrays, bool]:
        """What `state` gives, and whether that is surely finite. This waits for the device."""


class Function(Protocol):
    """A job of one step, whose arrays are all read where they lie, and whose results are new."""

    key: Any
    """What it is kept under among the spares, between calls."""
    size: int
    """The bytes that it holds."""
    places: dict[str, int]
    """The index of each result, by its store's name."""
    nonfinite_flag: Any
    """A buffer whose one entry is the last call's `NONFINITE`, or 0 if the program has none."""

    def __call__(self, arrays: tuple[object, ...], constants: Array) -> list[Array] | None:
        """The results for data and state like the job's, in its order; and for anything else, None.

        The data may have any number of rows up to a batch.
        """


class Engine(Protocol):
    """A compiled engine. `traced` is the graph of the job's program."""

    def start(self, job: Job, traced: Traced) -> CompiledRun: ...

    def function(self, job: Job, traced: Traced) -> Function | None:
        """A job of one step as a function, or None if a run would serve better."""
