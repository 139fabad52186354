"""A reader's windows, weighted and moved to the backend, each while the one before is in use."""

from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import Backend
from xpmlp.data.ranks import Ranks
from xpmlp.data.readers import Reader
from xpmlp.data.weights import ClassWeight, Tally, Weighting, check_any_weight
from xpmlp.data.windows import upload, wait_for
from xpmlp.pool import ThreadPool
from xpmlp.sparse import SciPySparse

Windows = Generator[Arrays, None, None]


class Feed:
    """Rows that are never all in one place: one rank's, as weighted windows on the backend."""

    def __init__(self, reader: Reader, ranks: Ranks, class_weight: ClassWeight = None) -> None:
        self.reader, self.ranks = reader, ranks
        self._weighting = Weighting(reader.network, class_weight)
        self._whole = Tally()
        self.counts: list[int] = []
        """How many rows each rank has, once they are surveyed."""

    def survey(self) -> None:
        """Go through the targets and weights once, for what needs a total over all the rows."""
        windows = self.reader.windows(names=("y", "sample_weight"))
        tallies = self.ranks.gather(sum(map(self._weighting.tally, windows), Tally()))
        self._whole, self.counts = sum(tallies, Tally()), [tally.rows for tally in tallies]
        self._check_any(self._whole.rows)
        check_any_weight(f"{self.reader.prefix}sample_weight", self._whole.largest)
        self._weighting.by_class(self._whole)  # Refuses a bad `class_weight` at once.

    def windows(self, key: tuple[int, ...] | None = None) -> Windows:
        """One pass over this rank's rows. If there is a `key`, it seeds the shuffling."""
        return ahead(self._weighted(key), self.reader.backend)

    def _weighted(self, key: tuple[int, ...] | None) -> Windows:
        rng = None if key is None else np.random.default_rng([*key, self.ranks.rank])
        seen = 0
        with closing(self.reader.windows(rng)) as windows:
            for window in windows:
                if "sample_weight" in window and not self.counts:  # Only a chunk could show this.
                    windows.close()
                    self.survey()
                    yield from self._weighted(key)
                    return
                if self._whole.weighted:
                    s = self._weighting.relative(window, self._whole)
                    window = {**window, "sample_weight": s}
                seen += rows_in(window)
                self._check_count(seen, ended=False)
                yield window
        self._check_count(seen, ended=True)

    def _check_count(self, seen: int, *, ended: bool) -> None:
        if not self.counts:
            self._check_any(seen)
        elif seen > (count := self.counts[self.ranks.rank]) or (ended and seen < count):
            raise ValueError(
                f"The {self.reader.prefix}chunks had {count} rows when they were counted, but now "
                f"have {seen}{'' if ended else ' or more'}. Schedules, weights and MPI need that "
                "count: yield as many rows every time."
            )

    def _check_any(self, n_rows: int) -> None:
        if not n_rows:
            raise ValueError(
                f"{self.reader.prefix}x gave no rows. Pass at least one, and if they come in "
                "chunks, yield them again each epoch."
            )


def ahead(windows: Windows, backend: Backend) -> Windows:
    """Host `windows` on `backend`. Another thread reads and uploads each, one ahead of need."""

    def load() -> Arrays:
        return {name: upload(x, backend) for name, x in next(windows, {}).items()}

    with ThreadPool(1, "xpmlp-reader") as reader:
        try:
            coming = reader.submit(load)
            while window := coming.result():
                coming = reader.submit(load)
                yield window
                wait_for(backend)
        finally:
            reader.submit(windows.close)  # A user's generator ends on the thread that began it.


class Cursor:
    """Hands out the rows of some windows in any amounts, so that batches ignore their edges."""

    def __init__(self, windows: Iterator[Arrays], backend: Backend) -> None:
        self._windows, self._backend = windows, backend
        self._window: Arrays = {}
        self._place = 0

    @property
    def ready(self) -> int:
        """How many rows can be taken without a copy."""
        return rows_in(self._window) - self._place

    def take(self, n_rows: int) -> Arrays:
        """The next rows, good until the next call. At the end they are fewer, and then none."""
        parts = []
        with self._backend.active():
            while n_rows > self.ready:
                if rest := self.ready:  # The memory of this window is about to be used again.
                    parts.append(self._joined([self._cut(rest)]))
                n_rows, self._window, self._place = n_rows - rest, next(self._windows, {}), 0
                if not self._window:
                    return self._joined(parts) if parts else {}
            return self._joined([*parts, self._cut(n_rows)]) if parts else self._cut(n_rows)

    def _cut(self, n_rows: int) -> Arrays:
        rows = slice(self._place, self._place + n_rows)
        self._place = rows.stop
        return {
            name: SciPySparse(x.matrix[rows]) if isinstance(x, SciPySparse) else x[rows, :]
            for name, x in self._window.items()
        }

    def _joined(self, parts: list[Arrays]) -> Arrays:
        return {name: self._stacked([part[name] for part in parts]) for name in parts[0]}

    def _stacked(self, arrays: list[Array]) -> Array:
        if isinstance(arrays[0], SciPySparse):
            from scipy.sparse import vstack

            return SciPySparse(vstack([x.matrix for x in arrays], format="csr"))
        if len({x.dtype for x in arrays}) > 1:
            arrays = [self._backend.asarray(x, "float64") for x in arrays]
        return self._backend.xp.concat(arrays)


def rows_in(data: Arrays) -> int:
    return int(data["x"].shape[0]) if data else 0
