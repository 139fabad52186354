"""Arrow arrays of text. A look at a byte or two of each cell spares most of them any more work."""

import unicodedata
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xpmlp.arrays import Array
from xpmlp.io.spelling import SPACES

Arrow: TypeAlias = Any

BOOLEANS = {case(word): word for word in ("True", "False") for case in (str, str.lower, str.upper)}
LOOSE_MARKS = b"\xcc", b"\xcd", b"\xe1\x85", b"\xe3\x82\x99", b"\xe3\x82\x9a"
"""How accents, Korean vowels and Japanese voicing begin in UTF-8, where macOS keeps them apart."""


def joined(columns: Sequence[Arrow]) -> Arrow:
    """Chunked columns of `large_string`, end to end in one array."""
    chunks = [chunk for column in columns for chunk in column.chunks]
    if len(chunks) == 1 and not chunks[0].offset:
        return chunks[0]
    return pa.concat_arrays(chunks or [pa.array([], pa.large_string())])


def is_short(cells: Arrow, most_bytes: int) -> Array:
    short = _by_pieces(cells, lambda starts, ends: ends - starts <= most_bytes)
    return short | cells.is_null().to_numpy(zero_copy_only=False) if cells.null_count else short


def byte_at(cells: Arrow, place: int) -> Array:
    """One byte of each cell, from the end if `place` is negative. Of a shorter cell, any byte."""
    take = partial(np.frombuffer(cells.buffers()[2] or b"\0", np.uint8).take, mode="clip")
    return _by_pieces(cells, lambda starts, ends: take((ends if place < 0 else starts) + place))


def _by_pieces(cells: Arrow, function: Callable[[Array, Array], Array]) -> Array:
    """A function of where the cells start and end, for as many at a time as fit the cache."""
    edges = np.frombuffer(cells.buffers()[1], np.int64)[cells.offset :][: len(cells) + 1]
    pieces = (edges[i : i + 2**15 + 1] for i in range(0, len(cells) or 1, 2**15))
    return np.concat([function(piece[:-1], piece[1:]) for piece in pieces])


def holds(cells: Arrow, *parts: bytes) -> bool:
    """Whether any of `parts` is in the memory of the cells."""
    data = np.frombuffer(cells.buffers()[2] or b"", np.uint8)
    if data.max(initial=0) < min(parts)[0]:
        return False
    return any(part[:1] in text and part in text for text in [data.tobytes()] for part in parts)


def matches(cells: Arrow, pattern: str, among: Array = None) -> Array:
    """Which cells fit the pattern. Only those `among` are tried."""
    found = np.ones(len(cells), bool) if among is None else among.copy()
    if found.any():
        fits = pc.match_substring_regex(cells.take(np.flatnonzero(found)), f"^(?:{pattern})$")
        found[found] = fits.fill_null(False).to_numpy(zero_copy_only=False)
    return found


def trimmed(cells: Arrow) -> Arrow:
    for end in 0, -1:
        found = byte_at(cells, end).tobytes()
        if any(space.encode()[end] in found for space in SPACES):
            return pc.utf8_trim(cells, SPACES)
    return cells


def tidied(cells: Arrow, blanks: Sequence[str]) -> Arrow:
    """Trimmed, with accents composed, null for `blanks`, and one spelling of booleans."""
    cells = trimmed(cells)
    if holds(cells, *LOOSE_MARKS):
        composed = [cell and unicodedata.normalize("NFC", cell) for cell in cells.to_pylist()]
        cells = pa.array(composed, cells.type)
    special = BOOLEANS | dict.fromkeys(blanks)
    if not is_short(cells, max(len(x.encode()) for x in special)).any():
        return cells
    places = pc.index_in(cells, pa.array(special.keys(), cells.type))
    if places.null_count == len(cells):
        return cells
    return pc.if_else(places.is_valid(), pa.array(special.values(), cells.type).take(places), cells)


def without_point(cells: Arrow) -> Arrow:
    """A missing value makes pandas write the category 3 as 3.0."""
    if matches(cells, r"-?[0-9]+\.0", byte_at(cells, -2) == ord(".")).any():
        return pc.replace_substring_regex(cells, r"^(-?[0-9]+)\.0$", r"\1")
    return cells
