"""The processes that share one fit, and how they end together.

A rank that fails cannot just raise: the others would wait for it for ever. So there are only two
ways to meet, `gather` and `sum`, and every rank always knows which comes next. One that has
failed goes to that meeting too, and brings its error, which then all raise.
"""

import os
import pickle
import platform
from itertools import accumulate
from types import TracebackType
from typing import Any, Self, TypeVar

from xpmlp.arrays import Array
from xpmlp.backend import Backend, to_numpy
from xpmlp.engines import trees
from xpmlp.extras import extra
from xpmlp.interrupts import interrupts_held
from xpmlp.machine import default_threads
from xpmlp.validation import described

T = TypeVar("T")


class Ranks:
    """The MPI processes of a fit, or the one process if there is no `comm`.

    Use it in a `with` block around the whole of the work.
    """

    def __init__(self, comm: Any = None) -> None:
        self.rank, self.size = 0, 1
        if comm is not None:
            self._mpi = extra("mpi4py.MPI", "mpi")
            if not isinstance(comm, self._mpi.Intracomm) or not comm:
                raise TypeError(f"comm={comm!r} is not valid. Pass one such as MPI.COMM_WORLD.")
            self.rank, self.size = comm.rank, comm.size
        self._comm, self._ended = comm, False
        self._sums_due = 0
        self._terms: Array = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: TracebackType | None) -> None:
        if self.size > 1 and not self._ended:
            with interrupts_held():
                if self._sums_due:
                    self._add_up(failed=True)
                self._meet(None, error)

    def gather(self, value: T) -> list[T]:
        """Every rank's `value`."""
        if self.size == 1:
            return [value]
        with interrupts_held():
            return self._meet(value, None)

    def first(self, value: T) -> T:
        """Rank 0's `value`, which may be of any size."""
        if self.size == 1:
            return value
        with interrupts_held():
            self._meet(None, None)
            # A plain pickle is one message, and MPI counts its bytes in 32 bits.
            return extra("mpi4py.util.pkl5", "mpi").Intracomm(self._comm).bcast(value)  # type: ignore[no-any-return]

    def first_tree(self, tree: T, backend: Backend) -> T:
        """Rank 0's tree of arrays, on this rank's `backend`."""
        if self.size == 1:
            return tree
        theirs = self.first(None if self.rank else trees.map_arrays(to_numpy, tree))
        return trees.map_arrays(backend.asarray, theirs)  # type: ignore[no-any-return]

    def check_alike(self, **settings: object) -> None:
        if self.size == 1:
            return
        first, *others = self.gather({name: described(x) for name, x in settings.items()})
        for rank, theirs in enumerate(others, 1):
            for name in (name for name in first if first[name] != theirs[name]):
                raise ValueError(
                    f"{name} is {first[name]} on rank 0, but {theirs[name]} on rank {rank}. "
                    "Make it the same on every rank."
                )

    def expect_sums(self, terms: Array, count: int) -> None:
        """The next `count` meetings are sums of such a vector. Its last entry is for errors."""
        with interrupts_held():
            self.gather(None)
            self._terms, self._sums_due = terms, count

    def sum(self, terms: Array) -> None:
        """Replace `terms` with their sums over the ranks. Call it with interrupts held."""
        self._terms = terms
        if self._add_up(failed=False):
            self._meet(None, None)

    def threads(self) -> int:
        """This rank's share of its CPUs. A rank that used them all would hold up its neighbours."""
        cpus = platform.node(), os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
        sharing = self.gather(cpus).count(cpus)
        return max(default_threads() // (1 if "OMP_NUM_THREADS" in os.environ else sharing), 1)

    def _add_up(self, *, failed: bool) -> bool:
        """Sum the terms over the ranks, and say whether any has failed."""
        self._terms[-1] = failed
        self._comm.Allreduce(self._mpi.IN_PLACE, self._terms)
        self._sums_due -= 1
        return bool(self._terms[-1])

    def _meet(self, value: Any, error: BaseException | None) -> list[Any]:
        values, errors = zip(*self._comm.allgather((value, _portable(error))), strict=True)
        if failed := [rank for rank, theirs in enumerate(errors) if theirs is not None]:
            self._ended = True
            (errors[failed[0]] if error is None else error).add_note(
                f"This happened on rank {failed[0] if error is None else self.rank} of {self.size}."
            )
            if error is None:
                raise errors[failed[0]]
        return list(values)


class RankSplit:
    """Which rank supplies each row of an epoch.

    Ranks take part in every batch in proportion to their rows, so all run out together. The ranks
    are halved again and again, and each half gets its share of the rows, rounded.
    """

    def __init__(self, counts: list[int], rank: int) -> None:
        edges, low, high = [0, *accumulate(counts)], 0, len(counts)
        self._halves: list[tuple[int, int, bool]] = []
        """At each halving: the rows of the lower half, those of both, and if this rank is lower."""
        while high - low > 1:
            middle, both = (low + high) // 2, edges[high] - edges[low]
            self._halves.append((edges[middle] - edges[low], both or 1, rank < middle))
            low, high = (low, middle) if rank < middle else (middle, high)

    def part_of(self, start: int, stop: int) -> range:
        """This rank's places in a batch, in which each rank's rows follow those of the last."""
        first = start
        for lower, both, is_lower in self._halves:
            low, high = start * lower // both, stop * lower // both
            first += 0 if is_lower else high - low
            start, stop = (low, high) if is_lower else (start - low, stop - high)
        return range(first, first + stop - start)

    def most_of(self, n_rows: int) -> int:
        """A bound on the length of this rank's part of any batch of `n_rows`."""
        for lower, both, is_lower in self._halves:
            n_rows = -(-n_rows * (lower if is_lower else both - lower) // both)
        return n_rows


def _portable(error: BaseException | None) -> BaseException | None:
    """`error` in a form that every rank can unpickle. A user's class may exist on only one."""
    if error is None or type(error).__module__.partition(".")[0] in ("builtins", "xpmlp"):
        try:
            return pickle.loads(pickle.dumps(error))  # type: ignore[no-any-return]
        except Exception:  # Its arguments may be anything.
            pass
    return RuntimeError(f"{type(error).__name__}: {error}")
