"""Arrow arrays of text. A look at a byte or two of each cell spares most of them any more work."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xpmlp.arrays import Array
from xpmlp.io.spelling import SPACES

Arrow: TypeAlias = Any
"""An array of `large_string`, in chunks or not."""

SHORTEST_CHUNK, LONGEST_PIECE = 2**13, 2**14
BOOLEANS = {case(word): word for word in ("True", "False") for case in (str, str.lower, str.upper)}
LOOSE_MARKS = b"\xcc", b"\xcd", b"\xe1\x85", b"\xe3\x82\x99", b"\xe3\x82\x9a"
"""How accents, Korean vowels and Japanese voicing begin in UTF-8, where macOS keeps them apart."""


def joined(columns: Sequence[Arrow]) -> Arrow:
    """Chunked columns, end to end. Short chunks cost more to visit than to copy."""
    cells = pa.chunked_array([chunk for x in columns for chunk in x.chunks], pa.large_string())
    short = len(cells) < SHORTEST_CHUNK * cells.num_chunks > SHORTEST_CHUNK
    return pa.chunked_array([cells.combine_chunks()]) if short else cells


def to_numpy(values: Any) -> Array:
    return np.require(values.to_numpy(zero_copy_only=False), requirements="W")


def cells_at(cells: Arrow, places: Array) -> Arrow:
    """Arrow's `take` would first copy all the chunks into one."""
    if cells.num_chunks == 1:
        return cells.take(places)
    return pa.chunked_array([[cells[i].as_py() for i in places.tolist()]], cells.type)


def distinct_cells(cells: Arrow) -> tuple[Arrow, Array]:
    """The cells that differ, in order and with "" for null, and each cell's place among them."""
    if not len(cells):  # pyarrow 20 cannot combine the chunks of an empty dictionary.
        return cells.combine_chunks(), np.empty(0, np.int32)
    encoded = cells.fill_null("").dictionary_encode().combine_chunks()
    return encoded.dictionary, encoded.indices.to_numpy()


def is_short(cells: Arrow, most_bytes: int) -> Array:
    short = np.concat([ends - starts <= most_bytes for _, starts, ends in _pieces(cells)])
    return short | to_numpy(cells.is_null()) if cells.null_count else short


def bytes_at(cells: Arrow, *places: int) -> Array:
    """A row for each place: that byte of each cell, or any byte if the cell is too short."""
    found, done = np.empty((len(places), len(cells)), np.uint8), 0
    for data, starts, ends in _pieces(cells):
        for row, place in zip(found[:, done : (done := done + len(ends))], places, strict=True):
            data.take((ends if place < 0 else starts) + place, out=row, mode="clip")
    return found


def holds(cells: Arrow, *parts: bytes) -> bool:
    """Whether any of `parts` is in the cells, or runs from one into the next."""
    pieces = (data[starts[0] : ends[-1]] for data, starts, ends in _pieces(cells) if len(ends))
    texts = (piece.tobytes() for piece in pieces if piece.max(initial=0) >= min(parts)[0])
    return any(part[:1] in text and part in text for text in texts for part in parts)


def _pieces(cells: Arrow) -> Iterator[tuple[Array, Array, Array]]:
    """Bytes, and where cells start and end in them, for as many at a time as fit the cache."""
    for chunk in getattr(cells, "chunks", [cells]) or [cells.combine_chunks()]:
        _, offsets, data = chunk.buffers()
        edges = np.frombuffer(offsets, np.int64)[chunk.offset :][: len(chunk) + 1]
        for i in range(0, len(chunk) or 1, LONGEST_PIECE):
            piece = edges[i : i + LONGEST_PIECE + 1]
            yield np.frombuffer(data or b"\0", np.uint8), piece[:-1], piece[1:]


def matches(cells: Arrow, pattern: str, among: Array = None) -> Array:
    """Which cells fit the pattern. Only those `among` are tried."""
    found = np.ones(len(cells), bool) if among is None else among.copy()
    if found.any():
        fits = pc.match_substring_regex(cells.filter(found), f"^(?:{pattern})$")
        found[found] = to_numpy(fits.fill_null(False))
    return found


def trimmed(cells: Arrow) -> Arrow:
    firsts, lasts = map(bytes, bytes_at(cells, 0, -1))
    spaced = any(x[0] in firsts or x[-1] in lasts for x in map(str.encode, SPACES))
    return pc.utf8_trim(cells, SPACES) if spaced else cells


def tidied(cells: Arrow, blanks: Sequence[str]) -> Arrow:
    """Trimmed, with accents composed, null for `blanks`, and one spelling of booleans."""
    cells = trimmed(cells)
    if holds(cells, *LOOSE_MARKS):
        composed = [cell and unicodedata.normalize("NFC", cell) for cell in cells.to_pylist()]
        cells = pa.chunked_array([composed], cells.type)
    special = BOOLEANS | dict.fromkeys(blanks)
    if not is_short(cells, max(len(x.encode()) for x in special)).any():
        return cells
    places = pc.index_in(cells, pa.array(special.keys(), cells.type))
    if places.null_count == len(cells):
        return cells
    return pc.if_else(places.is_valid(), pa.array(special.values(), cells.type).take(places), cells)


def without_point(cells: Arrow) -> Arrow:
    """A missing value makes pandas write the category 3 as 3.0."""
    if matches(cells, r"-?[0-9]+\.0", bytes_at(cells, -2)[0] == ord(".")).any():
        return pc.replace_substring_regex(cells, r"^(-?[0-9]+)\.0$", r"\1")
    return cells
