"""The two ways that rows reach a training step: all at once, or a window at a time."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.compiler.storage import round_up
from xpmlp.data.feed import Cursor, Feed, rows_in
from xpmlp.data.ranks import Ranks, RankSplit
from xpmlp.maths.random import Deck

MOST_ORDERS_AHEAD = 16
MOST_ROWS_AHEAD = 2**15


class Part(NamedTuple):
    """Rows for a run to go through, and state that tells its step where they belong."""

    rows: Arrays
    n_rows: int
    """Counting those of the other ranks."""
    state: dict[str, Any]


Parts = Generator[Part, None, None]


class ArraySource:
    """Rows that are all at hand. The engine shuffles them, and takes many epochs in a call.

    If `shuffle` is a function, it gives each epoch's order, as a permutation in a NumPy array.
    """

    is_whole, ranks = True, Ranks()

    def __init__(self, data: Arrays, batch_size: int, shuffle: bool | Callable[[], Array] = True):
        self.data, self._next_order = data, shuffle if callable(shuffle) else None
        self.needs_parts = callable(shuffle)
        """If not, a run that has the data can go through any number of epochs unaided."""
        self.n_rows = n_rows = rows_in(data)
        self.steps_per_epoch = -(-n_rows // batch_size)
        self.most_epochs = MOST_ORDERS_AHEAD
        """The most that one call of `parts` can serve."""
        self.state: dict[str, Any] = {}
        """What the step needs to find a batch's rows. A single batch needs no order."""
        self.batch_size = batch_size
        if batch_size >= n_rows:  # Rounding the size up lets similar calls share a plan.
            self.batch_size = round_up(n_rows, max(8, 1 << max(n_rows.bit_length() - 6, 0)))
        elif self._next_order:
            room = max(n_rows, min(MOST_ORDERS_AHEAD * n_rows, MOST_ROWS_AHEAD))
            self._orders = np.zeros((1 << (room - 1).bit_length(), 1), np.int64)
            self.most_epochs = len(self._orders) // n_rows
            self.state = {"orders_begin": np.int64(0), "n_rows": np.int64(n_rows)}
            self.state["orders"] = self._orders
        elif shuffle:
            self.state = {"deck": Deck(*map(np.int64, Deck.of(n_rows)))}

    def parts(self, seed: int, epoch: int, n_epochs: int) -> Parts:
        """One part, to go through `n_epochs` times, from the model's `epoch` on."""
        assert self._next_order is not None
        orders = [self._next_order() for _ in range(n_epochs)]
        state = {}
        if "orders" in self.state:
            np.concatenate(orders, out=self._orders[: n_epochs * self.n_rows, 0])
            state = {"orders": self._orders, "orders_begin": np.int64(epoch)}
        yield Part(self.data, self.n_rows, state)


class WindowSource:
    """Rows that come from a `Feed`, which also shuffles them."""

    is_whole, needs_parts, most_epochs = False, True, 1

    def __init__(self, feed: Feed, batch_size: int, shuffle: bool = True) -> None:
        self._feed, self._shuffle, self.ranks = feed, shuffle, feed.ranks
        self.n_rows = sum(feed.counts)
        """The number of rows on all ranks together, or 0 if they were not counted."""
        self._size = self.batch_size = min(batch_size, self.n_rows or batch_size)
        self.steps_per_epoch = -(-self.n_rows // self._size)
        self.state: dict[str, Any] = {"first_row": np.int64(0)}
        if self.ranks.size > 1:
            self._split = RankSplit(feed.counts, self.ranks.rank)
            self.batch_size = max(self._split.most_of(self._size), 1)
            self.state["share"] = np.ones((), feed.reader.network.dtype)

    def parts(self, seed: int, epoch: int, n_epochs: int) -> Parts:
        """The parts of the model's `epoch`. Batches run on from one window into the next."""
        with closing(self._feed.windows((seed, epoch) if self._shuffle else None)) as windows:
            cursor, first = Cursor(windows, self._feed.reader.backend), 0
            if self.ranks.size > 1:
                yield from self._shares(cursor)
            while rows := cursor.take(max(cursor.ready // self._size, 1) * self._size):
                yield Part(rows, rows_in(rows), {"first_row": np.int64(first)})
                first += rows_in(rows)

    def _shares(self, cursor: Cursor) -> Parts:
        """This rank's rows of each batch, which may be none, and their share of it."""
        for start in range(0, self.n_rows, self._size):
            n_rows = min(self._size, self.n_rows - start)
            mine = self._split.part_of(start, start + n_rows)
            share = np.asarray(len(mine) / n_rows, self.state["share"].dtype)
            state = {"first_row": np.int64(mine.start), "share": share}
            yield Part(cursor.take(len(mine)) if mine else {}, n_rows, state)


Source = ArraySource | WindowSource
