"""The tape: a plan as one array of integers, which the driver walks.

    tape     the number of phases, and the place of each
    phase    the number of shares, and the place of each
    share    the number of spans, and each span
    span     first row, end row, rows a block, chunk, whether it is of the batch, place of its calls
    calls    for each: the kernel's address, the number of its arguments, and those; then 0

A tape holds no address of any array and no constant, so it serves every run of a program.
"""

from collections.abc import Iterable, Mapping
from enum import IntEnum, auto
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpmlp.arrays import Array
from xpmlp.compiler.graph import BATCH
from xpmlp.compiler.plan import Stage
from xpmlp.engines.cpu.jit import Kernel
from xpmlp.engines.cpu.partition import Piece

SPAN_LENGTH = 6


class Slot(IntEnum):
    """The integers in a frame, of which each share has one. Kernels' arguments derive from them."""

    # These come from the leader, with each share.
    SHARE = 0
    MAY_QUIT = auto()
    BATCH_START = auto()
    BATCH_SIZE = auto()
    SWEEP = auto()
    STEP = auto()
    """Counted from the first step whose logs are unread."""

    ZERO = auto()
    CONTROL = auto()
    FIRST_ROW = auto()
    ROWS = auto()
    """The number of rows in the block."""
    POSITION = auto()
    """The place of the block's first row in the data."""
    CHUNK = auto()
    CHUNK_BEGUN = auto()
    LAST_DATA_ROW = auto()
    SCRATCH = auto()
    ARENA = auto()
    OUTSIDE = auto()
    """The first of the slots with the addresses of the data, the row results and the logs."""


class Varying(NamedTuple):
    """An argument whose value is `offset + frame[origin] + scale * frame[counter]`."""

    offset: int = 0
    origin: int = Slot.ZERO
    scale: int = 0
    counter: int = Slot.ZERO


class Constant(NamedTuple):
    """An argument that each run fills in, with the bits of the graph's constant in this slot."""

    slot: int


Argument: TypeAlias = int | Varying | Constant


class Call(NamedTuple):
    kernel: Kernel
    arguments: tuple[Argument, ...]


class Tape(NamedTuple):
    """A tape's words, with gaps at `places` for the constants in `slots`."""

    words: Array
    places: Array
    slots: Array


def record(
    phases: list[list[list[Piece]]],
    calls: Mapping[Stage, list[Call]],
    addresses: Mapping[Kernel, int],
) -> Tape:
    words: list[Any] = [len(phases), *[0] * len(phases)]

    def append(*parts: Iterable[Any]) -> int:
        place = len(words)
        words.extend(chain(*parts))
        return place

    def encoded(call: Call) -> list[Any]:
        flat = [w for x in call.arguments for w in (x if isinstance(x, Varying) else [x])]
        return [addresses[call.kernel], len(flat), *flat]

    def span(p: Piece) -> list[int]:
        return [p.start, p.stop, p.block, p.chunk, p.stage.rows is BATCH, places[p.stage]]

    places = {stage: append(*map(encoded, calls[stage]), [0]) for stage in calls}
    for i, shares in enumerate(phases):
        recorded = [append([len(pieces)], *map(span, pieces)) for pieces in shares]
        words[1 + i] = append([len(shares)], recorded)
    slots = {place: word.slot for place, word in enumerate(words) if isinstance(word, Constant)}
    plain = [0 if isinstance(word, Constant) else word for word in words]
    return Tape(*(np.array([*x], np.int64) for x in (plain, slots, slots.values())))
