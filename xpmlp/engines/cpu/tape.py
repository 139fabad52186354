"""The tape: a plan as one array of integers, which the driver walks.

    tape     the number of phases, and the place of each
    phase    the number of shares, and the place of each
    share    the number of spans, and each span
    span     first row, end row, rows a block, chunk, whether it is of the batch, place of its calls
    calls    for each: the kernel's address, the number of its arguments, and those; then 0

A tape holds no address of any array, so every run of a program can use the same one.
"""

from collections.abc import Mapping
from enum import IntEnum, auto
from typing import NamedTuple, TypeAlias

import numpy as np

from xpmlp.arrays import Array
from xpmlp.engines.cpu.jit import Kernel


class Slot(IntEnum):
    """The integers in a frame, of which each share has one. Kernels' arguments derive from them."""

    # The leader writes the first cache line, to hand over a share.
    TICKET = 0
    SHARE = auto()
    MAY_QUIT = auto()
    BATCH_START = auto()
    BATCH_SIZE = auto()
    SWEEP = auto()
    STEP = auto()
    """Counted from the start of the call."""

    ZERO = 16
    FIRST_ROW = auto()
    ROWS = auto()
    """Of the block."""
    POSITION = auto()
    """Of the block's first row, in the data."""
    CHUNK = auto()
    CHUNK_BEGUN = auto()
    LAST_DATA_ROW = auto()
    SCRATCH = auto()
    ARENA = auto()
    OUTSIDE = auto()
    """From here on, the addresses of the data, the row results and the logs."""


class Varying(NamedTuple):
    """An argument whose value is `offset + frame[origin] + scale * frame[counter]`."""

    offset: int = 0
    origin: int = Slot.ZERO
    scale: int = 0
    counter: int = Slot.ZERO


class Call(NamedTuple):
    kernel: Kernel
    arguments: tuple[int | Varying, ...]


class Span(NamedTuple):
    start: int
    stop: int
    block: int
    chunk: int
    of_batch: bool
    calls: tuple[Call, ...]


Phase: TypeAlias = list[list[Span]]
"""The spans of each share."""


def record(phases: list[Phase], addresses: Mapping[Kernel, int]) -> Array:
    words = [len(phases), *[0] * len(phases)]
    recorded: dict[int, int] = {}

    def append(more: list[int]) -> int:
        words.extend(more)
        return len(words) - len(more)

    def place_of(calls: tuple[Call, ...]) -> int:
        if id(calls) not in recorded:
            recorded[id(calls)] = append([*(w for call in calls for w in encoded(call)), 0])
        return recorded[id(calls)]

    def encoded(call: Call) -> list[int]:
        flat = [w for x in call.arguments for w in (x if isinstance(x, Varying) else [x])]
        return [addresses[call.kernel], len(flat), *flat]

    def share(spans: list[Span]) -> int:
        return append([len(spans), *(w for s in spans for w in (*s[:-1], place_of(s.calls)))])

    for i, shares in enumerate(phases):
        words[1 + i] = append([len(shares), *map(share, shares)])
    return np.array(words, np.int64)
