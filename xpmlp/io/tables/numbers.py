"""Long arrays of numbers, at Arrow's speed. `read_cells` decides whatever is not plain."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xpmlp.arrays import Array
from xpmlp.io.cells import Unclear, read_cells
from xpmlp.io.spelling import CODE, GAP, number_readings
from xpmlp.io.tables.strings import (
    Arrow,
    bytes_at,
    distinct_cells,
    holds,
    is_short,
    matches,
    tidied,
    to_numpy,
)


def bare_numbers(cells: Arrow, mark: str | None, blanks: Sequence[str]) -> tuple[Array, Array]:
    """Cells as numbers, quickly, where none has a unit or a mark between thousands."""
    if mark == "." or not holds(cells, b".", *[b","] * (mark is None)):
        (first,) = bytes_at(cells, 0)
        odd = (first < ord("+")) | (first > ord("9"))
        if odd.any() and (blank := cells[odd.argmax()].as_py() or "") in blanks:
            return _without(blank, cells, mark, blanks)
        if odd.any() or re.search("[0-9]", "".join(blanks)):  # A number may stand for none.
            (first,) = bytes_at(cells := tidied(cells, blanks), 0)
        with suppress(pa.ArrowInvalid):
            values = _floats(cells, mark)
            padded = (first == ord("0")) & (bytes_at(cells, 1)[0] >= ord("0"))
            padded &= padded.any() and ~is_short(cells, 1)
            return values, matches(cells, CODE, padded | (values >= 1e15) | (values <= -1e15))
    return any_numbers(cells, mark, blanks)


def any_numbers(cells: Arrow, mark: str | None, blanks: Sequence[str]) -> tuple[Array, Array]:
    """The values, and which cells are codes, bounds, or no numbers with this decimal mark."""
    distinct, places = distinct_cells(tidied(cells, blanks))
    values = np.full(len(distinct), np.nan)
    if mark:
        model = _read_alike(distinct, mark, values)
        with suppress(Unclear):  # The model goes too, so that all must be of its currency.
            others = [model, *distinct.filter(rest := np.isnan(values)).to_pylist()]
            values[rest] = read_cells(others, "number", {}, {"decimal": mark})[0][1:]
    strays = np.isnan(values) & ~matches(distinct, GAP, np.isnan(values))
    return values[places], (strays | matches(distinct, f"{CODE}|[<>≤≥].*"))[places]


def _without(
    blank: str, cells: Arrow, mark: str | None, blanks: Sequence[str]
) -> tuple[Array, Array]:
    """`bare_numbers`, once one spelling of a missing value is out of the way."""
    others = pc.not_equal(cells, pa.scalar(blank, cells.type)).fill_null(False)
    values, unread = np.full(len(cells), np.nan), np.zeros(len(cells), bool)
    places = np.flatnonzero(to_numpy(others))
    values[places], unread[places] = bare_numbers(cells.filter(others), mark, blanks)
    return values, unread


def _read_alike(cells: Arrow, mark: str, values: Array) -> str:
    """The first amount. Writes into `values` those that differ from it only in their digits."""
    model = re.search(r"(?m)^(.*?)[0-9][0-9.,]*(.*)$", "\n".join(cells[:9].to_pylist()))
    if not model:
        return ""
    before, after, group = model[1], model[2], ".,".replace(mark, "")
    if (unit := number_readings(f"{before}1{after}")[1].get(mark)) in (1, -1, 0.01):
        digits = rf"(?:[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+|[0-9]+)(?:[{mark}][0-9]+)?"
        alike = matches(cells, rf"\Q{before}\E{digits}\Q{after}\E")
        bare = pc.utf8_slice_codeunits(cells.filter(alike), len(before), -len(after) or None)
        values[alike] = _floats(pc.replace_substring(bare, group, ""), mark) / round(1 / unit)
    return model[0]


def _floats(cells: Arrow, mark: str | None) -> Array:
    points = pc.replace_substring(cells, ",", ".") if mark == "," else cells
    return to_numpy(points.cast(pa.float64()))
