"""Work for a card that waits on the host, so that alike pieces of it can go in one launch.

Each **lane** is work that must be done in order, such as one network's. A flush lays the lanes side
by side, and sends all that their launches read of the host in one upload. What they have for the
host, such as logs, they write to one buffer of **replies**.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import zip_longest
from time import perf_counter
from typing import Any, Protocol, TypeVar

import numpy as np

from xpmlp.arrays import Array
from xpmlp.backend import Backend
from xpmlp.interrupts import signals_held

T = TypeVar("T")
LEAST_REPLY_BYTES = 2**16


class Upload:
    """The bytes that a flush sends to the card. Each piece begins at a multiple of 8."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.size = 0

    def add(self, piece: bytes) -> int:
        """Append `piece`, and return its offset."""
        offset, gap = self.size, -len(piece) % 8
        self.pieces += piece, bytes(gap)
        self.size += len(piece) + gap
        return offset


class Kind(Protocol):
    """A way to launch many pieces of work at once, from a table that describes them."""

    def table(self, works: list[Any], upload: Upload) -> list[int]: ...

    def launch(self, works: list[Any], uploaded: Any, table: int) -> None:
        """`uploaded` points to the upload on the card, and `table` is an offset in that."""


class Work:
    """Something to launch. It holds all the memory that it touches until then."""

    kind: Kind
    reply_bytes = 0
    """A multiple of 8. They begin as zeros."""
    replies: "Replies | None" = None
    """From its launch on, the buffer that has its reply, at `reply_offset`."""
    reply_offset = 0


class Replies:
    """Zeros on the card, in which launches write until it is first read."""

    def __init__(self, xp: Any, size: int) -> None:
        self.on_card: Array = xp.zeros(size, dtype="uint8")
        self.on_host: Array = None
        self.address, self.size, self.used = self.on_card.data.ptr, size, 0


class Queue:
    """Work for one card, which goes to the stream that was CuPy's current one at first."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.lock = backend, threading.RLock()
        self.stream = backend.xp.cuda.get_current_stream(backend.device.id)
        self.lanes: list[list[Work]] = []
        self.holds_signals = False
        """Set if a signal handler may ask for a state, which it must not find half launched."""
        self._replies: Replies | None = None
        self.seconds_waited = 0.0

    @contextmanager
    def active(self) -> Iterator[None]:
        """The context to allocate and to launch in: CuPy pools memory by card and by stream."""
        with self.backend.active(), self.stream:
            yield

    def flush(self) -> None:
        """Launch all the work."""
        with self.lock:
            if any(self.lanes):
                with signals_held() if self.holds_signals else nullcontext(), self.active():
                    self._launch_all()

    def wait(self) -> None:
        """Launch all the work, and wait until the card has done it."""
        self.flush()
        with self.active():
            self.stream.synchronize()

    def reply_to(self, work: Work) -> Array:
        """The bytes that `work` has for the host. This waits for the card, unless they are here."""
        with self.lock:
            if work.replies is None:
                self.flush()
            if (replies := work.replies) is None:
                raise RuntimeError("An earlier error kept this work from reaching the GPU.")
            if replies.on_host is None:
                began = perf_counter()
                with self.active():
                    replies.on_host = replies.on_card[: replies.used].get()
                self.seconds_waited += perf_counter() - began
        return replies.on_host[work.reply_offset : work.reply_offset + work.reply_bytes]

    def _launch_all(self) -> None:
        batches = [batch for level in zip_longest(*self.lanes) for batch in _by_kind(level)]
        works, upload = [work for _, alike in batches for work in alike], Upload()
        try:
            self._make_room_for_replies(works)
            tables = [np.array(kind.table(alike, upload), np.int64) for kind, alike in batches]
            offsets = [upload.add(table.tobytes()) for table in tables]
            uploaded = self.backend.asarray(np.frombuffer(b"".join(upload.pieces), np.uint8))
        except BaseException:  # Such as a full card. The work can be tried again.
            for work in works:
                work.replies = None
            raise
        for lane in self.lanes:
            lane.clear()
        for (kind, alike), offset in zip(batches, offsets, strict=True):
            kind.launch(alike, uploaded.data, offset)

    def _make_room_for_replies(self, works: list[Work]) -> None:
        if not (size := sum(work.reply_bytes for work in works)):
            return
        replies = self._replies
        if replies is None or replies.on_host is not None or replies.used + size > replies.size:
            replies = self._replies = Replies(self.backend.xp, max(2 * size, LEAST_REPLY_BYTES))
        for work in works:
            work.replies, work.reply_offset = replies, replies.used
            replies.used += work.reply_bytes


class SharedQueue(Queue):
    """The queue of many networks. Whoever made it flushes it, once each has had its say."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.size = 0
        """About the bytes that the runs on it will have needed by their end."""
        self.now = perf_counter()
        """The time, which stands still while the networks have their say."""
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T], held: object = None) -> T:
        """What `make` gave for the first to ask with this `key`. Any ids in it are of `held`."""
        if key not in self._made:
            self._made[key] = make(), held
        return self._made[key][0]  # type: ignore[no-any-return]

    def new_lane(self) -> "Lane":
        self.lanes.append(lane := Lane(self))
        return lane

    def end_round(self) -> None:
        """Launch what the networks have queued, and let the time catch up."""
        self.flush()
        self.now = perf_counter()

    def close(self) -> None:
        """Let go of all memory now. Lanes and their queue are a cycle of references."""
        self.lanes.clear()
        self._made.clear()


class Lane(list[Work]):
    """One network's work in a shared queue, in order."""

    is_shared: bool | None = None
    """Whether the first run that it got can share its launches."""

    def __init__(self, queue: SharedQueue) -> None:
        self.queue = queue


def _by_kind(works: tuple[Work | None, ...]) -> Any:
    alike = defaultdict(list)
    for work in filter(None, works):
        alike[work.kind].append(work)
    return alike.items()
