"""Data-parallel training: each rank has its own rows, and all have the same weights.

A step is `Contribute` on this rank's part of the batch, one all-reduce, and then `Apply`.
Between those the arrays are copied, unless the engine can keep both programs' state in one place.
"""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, to_numpy
from xpmlp.engines import Launcher
from xpmlp.engines.interface import Job
from xpmlp.interrupts import interrupts_held
from xpmlp.maths.network import Network
from xpmlp.training.large.feed import Cursor, Feed
from xpmlp.training.large.streaming import FedSession, Progress, Reader
from xpmlp.training.large.terms import Apply, Contribute, Terms, summed
from xpmlp.training.session import Descent
from xpmlp.training.state import Memory


class Deal:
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


class ParallelSession(FedSession):
    """Every rank must make the same calls of it, inside the `with` block of the feed's ranks."""

    def __init__(
        self,
        network: Network,
        parameters: Arrays,
        memory: Memory,
        feed: Feed,
        descent: Descent,
        launcher: Launcher,
    ) -> None:
        """It starts from the parameters and memory of rank 0."""
        self._ranks = ranks = feed.ranks
        self._deal = Deal(feed.counts, ranks.rank)
        parameters, memory = ranks.first((_on_host(parameters), memory.to(NUMPY)))
        parameters = {name: launcher.backend.asarray(x) for name, x in parameters.items()}
        threads = ranks.threads()
        launcher = replace(launcher, n_threads=launcher.n_threads or threads)
        super().__init__(network, parameters, memory, feed, descent, launcher)

    def set_parameters(self, parameters: Arrays) -> None:
        """To those of rank 0."""
        super().set_parameters(self._moved(self._ranks.first(_on_host(parameters))))

    def catch_up(self, network: Network) -> None:
        frozen = [p.name for p in network.weights if p.frozen]
        self._ranks.check_alike(frozen=frozen)
        super().catch_up(network)

    def _epoch(self, cursor: Cursor) -> Progress:
        n_rows, size, ranks = self._n_rows, self._batch_size, self._ranks
        layouts = ranks.gather(Terms.layout_in(self._run, self._shapes))
        self._in_place = layouts[0] is not None and layouts.count(layouts[0]) == ranks.size
        self._find_terms()
        ranks.expect_sums(self._terms.flat, -(-n_rows // size))
        for start in range(0, n_rows, size):
            stop = min(start + size, n_rows)
            if mine := self._deal.part_of(start, stop):
                self._contribute(cursor.take(len(mine)), mine.start, len(mine) / (stop - start))
            else:
                self._terms.flat[:] = 0
            with interrupts_held():  # So that all ranks end on the same step.
                ranks.sum(self._terms.flat)
                logs = self._update()
            yield stop, logs["loss"], {name: x * (stop - start) for name, x in logs.items()}
        cursor.take(1)  # There is none, but the feed finds that out only when it is asked.

    def _contribute(self, rows: Arrays, first: int, share: float) -> None:
        is_first = self._reader.run is self._run
        self._reader.load(rows, first)
        run, dial = self._reader.run, {"share": np.asarray(share, self._network.dtype)}
        if is_first:
            self._run.join(run)
            self._find_terms()
        self.engine = self.engine if self._reader.engine == "compiled" else "reference"

        run.assign({name: self._run.peek(name) for name in (*self._parameter_names, "t")})
        run.assign(self._moved(dial))
        logs = run.advance(1)
        self._terms.logs[: len(self._logged)] = [share * logs[name][0] for name in self._logged]
        for name, term in self._terms.gradients.items():
            term[...] = to_numpy(run.peek(name))

    def _update(self) -> dict[str, float]:
        self._run.assign(self._moved(self._terms.gradients))
        norms = {name: float(log[0]) for name, log in self._run.advance(1).items()}
        return dict(zip(self._logged, self._terms.logs.tolist(), strict=False)) | norms

    def _find_terms(self) -> None:
        if self._in_place:
            self._terms = Terms.within(self._run, self._shapes)
        else:
            self._terms = Terms.apart(self._shapes, self._network.dtype)

    def _restart(self, state: Arrays) -> None:
        train, dtype = self._program(), self._network.dtype
        self._logged = ["loss", "accuracy"][: 1 + train.accuracy]
        self._shapes = {f"d{p.name}": p.shape for p in summed(train)}
        self._shapes["logs"] = (len(self._logged) + 1,)  # And an entry for `Ranks`.
        old = {"logs", *(f"d{name}" for name in self._parameter_names)}
        zeros = {name: np.zeros(shape, dtype) for name, shape in self._shapes.items()}
        state = {name: x for name, x in state.items() if name not in old}
        state |= self._moved({"share": np.ones((), dtype), **zeros})

        job = Job(Apply(train), {}, state, 1, 1, self._unchanging)
        self._run, self.engine = self._launcher.start(job)
        job = replace(job, program=Contribute(train), batch_size=self._most_rows_a_step)
        self._reader = Reader(job, self._launcher, self._run)

    def _reached(self) -> list[Array]:
        everyone = self._ranks.gather(self._take_reached(self._reader.run))
        return [np.max(layer, axis=0) for layer in zip(*everyone, strict=True)]

    @property
    def _may_be_stale(self) -> bool:
        return not self._unchanging  # One of the two runs may be compiled when the other is not.

    @property
    def _most_rows_a_step(self) -> int:
        return max(self._deal.most_of(self._batch_size), 1)


def _on_host(arrays: Arrays) -> Arrays:
    return {name: to_numpy(x) for name, x in arrays.items()}
