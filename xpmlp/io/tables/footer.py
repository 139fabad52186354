"""What people write under a table: a row of totals, and notes."""

import re
from itertools import takewhile

import numpy as np

from xpmlp.arrays import Array
from xpmlp.io.tables.cells import Series
from xpmlp.io.tables.formats import Frame

MOST_ROWS, SAMPLE_ROWS = 30, 1000
TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum:?")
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
    rows = takewhile(lambda row: _is_footer(raw.iloc[row].dropna(), above), last)
    return {row: str(raw.iloc[row].dropna().iloc[0]) for row in reversed(list(rows))}


def _is_footer(cells: Series, above: Frame) -> bool:
    first, place = cells.iloc[0], cells.index[0]
    if not isinstance(first, str):
        return False
    if TOTAL.fullmatch(text := first.strip()):
        others = above[place].drop(cells.name, errors="ignore")
        return len(others) > 0 and not (others == first).any()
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
