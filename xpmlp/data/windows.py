"""Reading more rows than fit: which of them make up each window, and the memory they go in."""

import math
import mmap
from collections.abc import Callable, Iterator
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import Backend
from xpmlp.sparse import Sparse

WINDOW_BYTES = 2**27
MOST_ROWS = 2**20  # Each narrow row costs more in indices and weights than in itself.
BLOCKS, BLOCKS_A_CLASS = 512, 4
"""The fewest in a window. Each costs up to 10 µs beside its copying, but mixes a file better."""
LARGEST_FAULT = 2**21
"""Touching one page of a file may map all of the aligned stretch of this size that it is in."""
LET_GO_AT_ONCE = 2**24
SHARE_OF_GPU = 0.75


def windows_of(
    data: Arrays, rng: np.random.Generator | None, n_classes: int = 1
) -> Iterator[list[range]]:
    """The blocks of rows in each window. Without `rng` they are in turn.

    With it, the rows are cut into stretches, and a window takes one block at random from
    each. So even if the rows are sorted, every window has the same mix as the whole.
    """
    n_rows = next(iter(data.values())).shape[0]
    if rng is None or not n_rows:
        size = _rows_that_fit(data, WINDOW_BYTES // 8)  # Only mixing calls for a large window.
        yield from ([range(i, min(i + size, n_rows))] for i in range(0, n_rows, size))
        return
    n_windows = -(-n_rows // _rows_that_fit(data, WINDOW_BYTES))
    wanted = max(BLOCKS, BLOCKS_A_CLASS * n_classes)
    n_blocks = 1 if n_windows == 1 else min(wanted, n_rows // n_windows)
    total, shifts = n_windows * n_blocks, rng.integers(n_windows, size=n_blocks)
    for turn in rng.permutation(n_windows):
        blocks = np.arange(n_blocks) * n_windows + (turn + shifts) % n_windows
        yield [range(i * n_rows // total, (i + 1) * n_rows // total) for i in blocks.tolist()]


def is_too_large(array: Array, backend: Backend) -> bool:
    """Whether `array` needs windows: a memory map larger than one, or more than a GPU holds."""
    if not isinstance(array, np.ndarray) or array.nbytes <= WINDOW_BYTES:
        return False
    return _map_of(array) is not None or (backend.on_gpu and array.nbytes > room_on(backend))


class Buffers:
    """Host memory that one window after another is gathered in. For a GPU, it is pinned."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._bytes: dict[str, Array] = {}

    def gather(self, name: str, source: Array, blocks: list[range], places: Array | None) -> Array:
        """The rows in `blocks`, copied to their `places`, or else in turn."""
        if isinstance(source, Sparse):  # It is in memory already, and makes a single block.
            return source.take(np.arange(len(blocks[0])) if places is None else np.argsort(places))
        shape = sum(map(len, blocks)), source.shape[1]
        window = self._empty(name, shape, source.dtype.newbyteorder("="))
        into, rows = _as_items(window, source)
        let_go, done = _pages_of(source), 0
        stride = max(abs(source.strides[0]), shape[1] * source.itemsize)
        for _, near in groupby(blocks, lambda block: block.start * stride // LET_GO_AT_ONCE):
            for block in (group := list(near)):
                part = slice(done, done := done + len(block))
                into[part if places is None else places[part]] = rows[block.start : block.stop]
            let_go(range(group[0].start, group[-1].stop))
        return window

    def _empty(self, name: str, shape: tuple[int, int], dtype: Any) -> Array:
        size = shape[0] * shape[1] * dtype.itemsize
        if name not in self._bytes or self._bytes[name].size < size:
            self._bytes.pop(name, None)
            self._bytes[name] = self._allocate(size + size // 16 + 1)  # Windows vary a little.
        return self._bytes[name][:size].view(dtype).reshape(shape)

    def _allocate(self, size: int) -> Array:
        if not self._backend.on_gpu:
            return np.empty(size, np.uint8)
        with self._backend.active():
            return np.frombuffer(self._backend.xp.cuda.alloc_pinned_memory(size), np.uint8, size)


def upload(array: Array, backend: Backend) -> Array:
    """A window on `backend`. To a GPU it goes on a stream of its own, beside the computing."""
    if isinstance(array, Sparse):
        return array
    if not backend.on_gpu:
        return backend.asarray(array)
    with backend.active(), _side_stream(backend.xp.cuda, backend.device.id) as stream:
        copy = backend.xp.empty(array.shape, dtype=array.dtype)
        copy.set(array, stream)
        stream.synchronize()
    return copy


def wait_for(backend: Backend) -> None:
    """Wait for a GPU before an upload is dropped: CuPy lends its memory to the next at once."""
    if backend.on_gpu:
        with backend.active():
            backend.xp.cuda.get_current_stream().synchronize()


@cache
def _side_stream(cuda: Any, card: int) -> Any:
    """The stream for uploads to a card. It is always the same: CuPy pools memory by stream."""
    return cuda.Stream(non_blocking=True)


def room_on(backend: Backend) -> float:
    """The bytes of a GPU's memory that data may take."""
    with backend.active():
        free, _ = backend.xp.cuda.runtime.memGetInfo()
        pool = backend.xp.get_default_memory_pool()
        allowed = pool.get_limit() - pool.used_bytes() if pool.get_limit() else math.inf
        return float(SHARE_OF_GPU * min(free + pool.free_bytes(), allowed))


def _rows_that_fit(data: Arrays, size: int) -> int:
    if isinstance(data.get("x"), Sparse):
        return max(int(data["x"].shape[0]), 1)
    row_bytes = sum(x.shape[1] * x.itemsize for x in data.values())
    return int(min(max(size // max(row_bytes, 1), 1), MOST_ROWS))


def _as_items(window: Array, source: Array) -> tuple[Array, Array]:
    """Two matrices with each row as one item, if they allow it. Short rows move twice as fast."""
    if window.dtype != source.dtype or not source.flags.c_contiguous or not source.size:
        return window, source
    item = np.dtype((np.void, source.shape[1] * source.itemsize))
    return window.view(item)[:, 0], source.view(item)[:, 0]


def _map_of(array: Array) -> Any:
    """The `np.memmap` that opened the file which `array` is a view of, if there is one."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array
        array = array.base
    return None


def _pages_of(source: Array) -> Callable[[range], None]:
    """A function that takes rows out of this process's memory. The system's cache keeps them."""
    opened, advice = _map_of(source), getattr(mmap, "MADV_DONTNEED", None)
    # In mode "c" the pages are all that holds the user's edits.
    if opened is None or opened.mode == "c" or advice is None:
        return lambda block: None
    file, stride = opened.base, source.strides[0]
    origin = np.frombuffer(file, np.uint8).ctypes.data
    low, high = np.lib.array_utils.byte_bounds(source[:1])

    def let_go(block: range) -> None:
        first, last = sorted((block[0] * stride, block[-1] * stride))
        start = max((low + first) // LARGEST_FAULT * LARGEST_FAULT - origin, 0)
        stop = -(-(high + last) // LARGEST_FAULT) * LARGEST_FAULT - origin
        file.madvise(advice, start, stop - start)

    return let_go
