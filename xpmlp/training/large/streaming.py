"""Training on rows that come a window at a time."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from xpmlp.arrays import Arrays
from xpmlp.engines import Launcher
from xpmlp.engines.interface import Job, Run
from xpmlp.engines.reference import ReferenceEngine
from xpmlp.maths.network import Network
from xpmlp.training.large.feed import Cursor, Feed, rows_in
from xpmlp.training.pacing import Pacer
from xpmlp.training.session import BaseSession, Descent, Report
from xpmlp.training.state import DivergenceError, Memory

Progress = Iterator[tuple[int, float, dict[str, float]]]
"""Now and then: the rows done in this epoch, the latest loss, and more of each log's total."""


class Reader:
    """A run that is handed its rows a part at a time. It is compiled when it has seen some."""

    pacer: Pacer

    def __init__(self, job: Job, launcher: Launcher, holder: Run) -> None:
        """Until then, `holder` stands in for it, and has its state."""
        self._job, self._launcher = job, launcher
        self.run, self.engine = holder, ""

    def load(self, rows: Arrays, first: int) -> None:
        """`first` is the place of these rows in the epoch."""
        job = replace(self._job, data=rows, n_rows=rows_in(rows))
        if job.form == self._job.form:
            self.pacer.load(job)
        else:  # The first rows, or a chunk of another dtype.
            self.run, self.engine = self._launcher.start(replace(job, state=self.run.state()))
            self.pacer = Pacer(job, self.run)
        self._job = job
        self.run.assign({"first": self._launcher.backend.asarray(np.int64(first))})


class FedSession(BaseSession):
    """The epochs of a session whose rows come from a `Feed`, which also shuffles them."""

    def __init__(
        self,
        network: Network,
        parameters: Arrays,
        memory: Memory,
        feed: Feed,
        descent: Descent,
        launcher: Launcher,
    ) -> None:
        super().__init__(network, memory, descent, launcher)
        self._feed, self._begun = feed, 0
        self._n_rows = sum(feed.counts)
        """Of all ranks. If they were not counted it is 0, and then that of the epoch before."""
        self._batch_size = min(descent.batch_size, self._n_rows or descent.batch_size)
        steps = -(-self._n_rows // self._batch_size)
        state = self._first_state(parameters, self._most_rows_a_step, steps)
        self._restart({**state, **self._moved({"first": np.int64(0)})})

    def train(self, epochs: int, report: Report | None = None) -> None:
        for done in range(len(self.losses), len(self.losses) + epochs):
            key = (self._memory.seed, self._memory.epochs + done) if self.descent.shuffle else None
            totals: Counter[str] = Counter()
            with closing(self._feed.windows(key)) as windows:
                for rows, latest, sums in self._epoch(Cursor(windows, self.backend)):
                    self._begun = done + 1
                    if not math.isfinite(latest):
                        place = f"row {rows} of epoch {done + 1}"
                        raise DivergenceError(f"the loss was {latest} by {place}")
                    totals.update(sums)
                    if report:
                        report(done + min(rows / (self._n_rows or math.inf), 1), latest)
            self._n_rows = rows
            for name, total in totals.items():
                self.logs[name].append(total / rows)
            if report:
                report(done + 1, self.losses[-1])

    @abstractmethod
    def _epoch(self, cursor: Cursor) -> Progress: ...

    @property
    def _most_rows_a_step(self) -> int:
        return self._batch_size

    @property
    def _epochs_begun(self) -> int:
        return self._begun


class StreamSession(FedSession):
    """In one process. All the whole batches of a window go to the engine at once."""

    engine = ""

    def _epoch(self, cursor: Cursor) -> Progress:
        reader, size, first = self._reader, self._batch_size, 0
        while rows := cursor.take(max(cursor.ready // size, 1) * size):
            reader.load(rows, first)
            self._run, self.engine, n_rows = reader.run, reader.engine, rows_in(rows)
            for latest, means in reader.pacer.means(1):
                sums = {name: mean[0] * n_rows for name, mean in means.items() if mean}
                yield first + min(reader.run.steps * size, n_rows), latest, sums
            first += n_rows

    def _restart(self, state: Arrays) -> None:
        job = Job(self._program(), {}, state, 1, self._batch_size, self._unchanging)
        self._run = ReferenceEngine(self.backend).start(job)
        self._reader = Reader(job, self._launcher, self._run)
