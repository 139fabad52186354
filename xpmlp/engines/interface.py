"""What an engine does: it runs a pure function over batch after batch of rows."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Protocol

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.sparse import Sparse


class Batch(Protocol):
    """Which rows a step is for."""

    @property
    def positions(self) -> Array:
        """Consecutive row numbers: int64, of shape (rows,)."""

    @property
    def sweep(self) -> Array:
        """How many times the run has been through all the rows: an int64 scalar."""

    def rows_of(self, data: Array) -> Array:
        """The rows of `data` at `positions`."""


class Program(Protocol):
    """One step, as a pure function.

    It gets the job's data and state by name. Each array it returns is one of three things:
    the next value of the state with that name, a scalar to log, or a result with a row for each
    row of the batch.
    """

    def __call__(self, values: Arrays, batch: Batch, *, xp: Namespace) -> Arrays: ...


@dataclass(frozen=True)
class Job:
    """A program and what to run it on. No engine writes into these arrays."""

    program: Program
    data: Arrays
    """Matrices of `n_rows` rows, dense or `SciPySparse`, which are read where they lie."""
    state: Arrays
    """Arrays of up to two dimensions, which an engine may copy into a layout of its own."""
    n_rows: int
    batch_size: int
    unchanging: bool = False
    """Whether the program is hashable, and equal ones always compute the same. If not, it is
    traced for every run, so that no change in what it reads can leave a kernel stale."""

    @property
    def steps_per_sweep(self) -> int:
        return -(-self.n_rows // self.batch_size)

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


class Run(Protocol):
    """A job in progress. After the last batch, which may be short, it starts at row 0 again."""

    @property
    def steps(self) -> int:
        """How many steps are done. If Ctrl-C ends `advance`, no step is left half done."""

    def advance(self, steps: int) -> Arrays:
        """Take more steps, and return each logged scalar as a NumPy array with one entry a step."""

    def load(self, job: Job) -> None:
        """Keep the state, and count from step 0 again, on the data of a job of the same `form`."""

    def assign(self, state: Arrays) -> None:
        """Replace some of the state, with copies of arrays of the same shapes and dtypes."""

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
        """The row results of the whole data, once a sweep is complete."""

    def explain(self) -> list[str]:
        """The plan, and then any generated source."""


DOUBT = "doubt"
"""A scalar that the program of a `Function` gives. Unless it is 0, the results are withheld."""


class Function(Protocol):
    """A job of one step, whose arrays are all read where they lie, and whose results are new."""

    size: int
    """The bytes that it holds."""

    def __call__(self, arrays: tuple[object, ...], trusted: bool = False) -> list[Array] | None:
        """The results for data and state like the job's, in its order; and for anything else, None.

        The data may have any number of rows up to a batch. If `trusted`, doubt is ignored.
        """


class Engine(Protocol):
    def start(self, job: Job) -> Run: ...
