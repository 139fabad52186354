"""What people write under a table: a row of totals, and notes."""

import math
import re
from itertools import takewhile

import numpy as np

from xpmlp.arrays import Array
from xpmlp.io.tables.cells import Series, kind_of
from xpmlp.io.tables.formats import Frame

MOST_ROWS, SAMPLE_ROWS = 30, 1000
TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum:?")
AVERAGE = re.compile(r"(?i)(average|mean|median):?")
NOTE = re.compile(r"(?is)((data )?sources?|(foot)?notes?) ?:.*")
MARKED = re.compile(r"(?s)([*†‡©]+|# ) ?\w.*")


def empty_rows(raw: Frame) -> Array:
    empty = np.ones(len(raw), bool)
    for place in raw:
        empty &= raw[place].isna().to_numpy()
        if not empty.any():
            break
    return empty


def footer_of(raw: Frame, above: Frame) -> dict[int, str]:
    """The first cell of each last row that is no part of the table, by its place in `raw`.

    `above` has rows of the same table, to compare them with.
    """
    last = np.flatnonzero(~empty_rows(raw))[::-1][:MOST_ROWS].tolist()
    found: dict[int, str] = {}
    for row in last:
        first = (cells := raw.iloc[row].dropna()).iloc[0]
        if not isinstance(first, str) or not (
            _is_summary(cells, raw, above) or _is_note(cells, above)
        ):
            break
        found[row] = first.strip()
    if not any(map(TOTAL.fullmatch, found.values())):  # With no total, "average" may be a rating.
        found = dict(takewhile(lambda row: not AVERAGE.fullmatch(row[1]), found.items()))
    return dict(reversed(found.items()))


def ends_in_sums(frame: Frame) -> bool:
    """Whether each number of the last row is the sum of its column, and one dwarfs the others."""
    dwarfs = False
    for _, column in frame.items():
        if kind_of(column.dtype) == "number" and np.isfinite(last := column.iloc[-1]):
            others = column.iloc[:-1].astype(float)
            if not math.isclose(last, others.sum(), rel_tol=1e-4):
                return False
            dwarfs |= last > 4 * others.abs().max()
    return dwarfs


def _is_summary(cells: Series, raw: Frame, above: Frame) -> bool:
    first, place = cells.iloc[0], cells.index[0]
    if not (TOTAL.fullmatch(first.strip()) or AVERAGE.fullmatch(first.strip())):
        return False
    others = [rows[place].drop(cells.name, errors="ignore") for rows in (above, raw)]
    return len(others[0]) > 0 and not any((column == first).any() for column in others)


def _is_note(cells: Series, above: Frame) -> bool:
    text, place = cells.iloc[0].strip(), cells.index[0]
    if len(cells) > 1 and not NOTE.fullmatch(text):  # A comma in a note makes two cells of it.
        return False
    # A row may have lost all but its first value, so a note must look unlike those of fuller rows.
    sample = above[:SAMPLE_ROWS]
    usual = sample[place][sample.count(axis=1) > len(cells)].dropna().astype(str).tolist()
    if not usual:
        return False
    if sign := next((sign for sign in (NOTE, MARKED) if sign.fullmatch(text)), None):
        return not any(map(sign.fullmatch, usual))
    return len(text.split()) > 2 * max(len(cell.split()) for cell in usual) + 1
