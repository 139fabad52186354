"""From Arrow columns to a frame of numbers, dates and tidy text.

Columns that look alike are laid end to end and read as one, so a wide table costs no more than a
long one. Any that is not plainly of one kind is read alone, by `read_cells`.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from xpmlp.arrays import Array
from xpmlp.io import spelling
from xpmlp.io.cells import FEWEST_AMOUNTS, Style, Unclear, read_cells
from xpmlp.io.spelling import AMOUNT, CODE, DATE, GAP
from xpmlp.io.tables.numbers import any_numbers, bare_numbers
from xpmlp.io.tables.strings import (
    Arrow,
    cells_at,
    distinct_cells,
    joined,
    matches,
    tidied,
    to_numpy,
    without_point,
)
from xpmlp.machine import default_threads
from xpmlp.pool import ThreadPool

CELLS_AT_ONCE, SAMPLE_ROWS = 2**18, 16
UNIT = r"[-+]?[0-9][0-9.,]*( ?[^0-9.,]{1,6})"
LOOKS = {
    "gap": GAP,
    "code": CODE,
    "bare": r"[-+]?[0-9]+(?:[.,][0-9]+)?(?:[eE][-+]?[0-9]+)?",
    "number": f"{AMOUNT}|[-0-9.,]*(?:[\u2009\uff04-\uff19\uffe5][0-9.,]*)+",  # Thin or wide signs.
    "date": DATE,
    "unit": UNIT,
}
"""Patterns that sort a sample of cells. The first that fits counts."""
TEXT = pd.StringDtype("pyarrow", np.nan)


@dataclass
class Wanted:
    """A column to read."""

    name: str
    kind: str | None = None
    """"number", "date", "text" or "verbatim", which is not even tidied. None lets the cells say."""
    levels: Collection[str | None] = ()
    """Text that is a value here, even if it usually stands for a missing one."""
    usual: Style = field(default_factory=dict)
    """The style to read in, where the cells leave it open."""
    style: Style = field(default_factory=dict)
    """The style that is settled, by an option or by the rows read so far. Reading adds to it."""


def kind_of(dtype: Any) -> str:
    return {"M": "date", "i": "number", "u": "number", "f": "number"}.get(dtype.kind, "text")


def read_columns(
    columns: list[Arrow], wanted: list[Wanted], blanks: list[str], rows: Array
) -> list[Any]:
    """An array for each column of text. `rows` numbers their rows, for messages."""
    step, found = max(1, CELLS_AT_ONCE // max(len(rows), 1)), [None] * len(columns)

    def read(places: range) -> None:
        cells, alike = joined([columns[i] for i in places]), defaultdict(list)
        for i, look in zip(places, _looks(cells, len(places), blanks), strict=True):
            want = wanted[i]
            kind = look if (want.kind, look) == ("number", "bare") else want.kind or look
            mark = want.style.get("decimal") or want.usual.get("decimal")
            own = [x for x in blanks if x not in want.levels] if want.levels else blanks
            alike[kind, mark, tuple(own)].append(i)
        for (kind, mark, absent), some in alike.items():
            part = cells if len(alike) == 1 else joined([columns[i] for i in some])
            together = _read_together(part, [wanted[i] for i in some], kind, mark, absent)
            for i, values in zip(some, together, strict=True):
                alone = values is None
                found[i] = _read_alone(columns[i], wanted[i], absent, rows) if alone else values

    with ThreadPool(default_threads()) as pool:
        list(pool.map(read, (range(len(found))[i : i + step] for i in range(0, len(found), step))))
    return found


def _looks(cells: Arrow, n_columns: int, blanks: list[str]) -> list[str | None]:
    """Each column's likely kind, from a few rows spread over it, or None if those do not say."""
    n_rows = len(cells) // n_columns
    rows = np.linspace(0, n_rows - 1, min(n_rows, SAMPLE_ROWS)).astype(int)
    places = n_rows * np.arange(n_columns)[:, None] + rows
    sample, codes = distinct_cells(tidied(cells_at(cells, places.ravel()), blanks))
    left, n, codes = np.ones(len(sample), bool), {}, codes.reshape(places.shape)
    for look, pattern in LOOKS.items():
        left &= ~(fits := matches(sample, pattern, left))
        n[look] = fits[codes].sum(axis=1)
    filled, words = len(rows) - n["gap"], left[codes].sum(axis=1)
    tests = {
        "text": (n["code"] > 0) | (words > np.maximum(filled / 2, len(rows) / 4)),
        "bare": n["bare"] == filled,
        "number": n["bare"] + n["number"] == filled,
        "date": n["date"] == filled,
    }
    return list(np.select(list(tests.values()), list(tests), np.array(None)))


def _read_together(
    cells: Arrow, wanted: list[Wanted], kind: str | None, mark: str | None, blanks: Sequence[str]
) -> list[Any]:
    """An array for each of the columns in `cells`, or None for one that must be read alone."""
    shape = n_columns, n_rows = len(wanted), len(cells) // len(wanted)
    if kind in ("text", "verbatim"):
        text = cells if kind == "verbatim" else without_point(tidied(cells, blanks))
        return [_for_pandas(text.slice(i * n_rows, n_rows)) for i in range(n_columns)]
    if kind == "date":
        cells = tidied(cells, blanks)
        for zone in None, "UTC":
            with suppress(pa.ArrowInvalid):
                cells[:SAMPLE_ROWS].cast(iso := pa.timestamp("us", zone))  # Failing is slow.
                return list(to_numpy(cells.cast(iso)).reshape(shape))
    if kind not in ("bare", "number"):
        return [None] * n_columns
    read = bare_numbers if kind == "bare" else any_numbers
    values, unread = (x.reshape(shape) for x in read(cells, mark, blanks))
    alone, found = unread.any(axis=1), []
    if not (has_mark := _have_fractions(values[:, :SAMPLE_ROWS])).all():
        has_mark = _have_fractions(values)
    for i, (want, row) in enumerate(zip(wanted, values, strict=True)):
        if has_mark[i] and mark and not alone[i]:
            want.style = {"decimal": mark, **want.style}
        whole = not has_mark[i] and np.abs(row).max(initial=0) < 2**53
        found.append(None if alone[i] else row.astype(np.int64) if whole else row)
    return found


def _have_fractions(values: Array) -> Array:
    return (values > np.floor(values)).any(axis=1)


def _for_pandas(text: Arrow) -> Any:
    return pd.arrays.ArrowStringArray(text, dtype=TEXT)


def _read_alone(column: Arrow, want: Wanted, blanks: Sequence[str], rows: Array) -> Any:
    text = tidied(joined([column]), blanks)
    distinct, places = distinct_cells(text)
    cells = distinct.to_pylist()
    filled = np.array([not spelling.is_gap(cell) for cell in cells], bool)
    try:
        kind = want.kind or _kind(cells, filled, np.bincount(places))
        if kind == "text":
            return _for_pandas(without_point(text))
        values, style = read_cells(cells, kind, want.usual, want.style)
        if (strays := np.isnan(values) & filled).any():
            cure = (
                "Delete its row if that belongs to the header. Or else correct"
                if strays[0]
                else "Correct"
            )
            cure += " it, or pass missing=VALUE if it stands for none"
            cure += ", or text=COLUMN if the column holds categories" * (want.kind is None)
            raise Unclear(cells[strays.argmax()], f"which is not a {kind}", cure)
    except Unclear as fault:
        row = rows[np.argmax(places == cells.index(fault.cell))] + 1
        where = f"row {row} of column {want.name!r}"
        raise ValueError(
            f"{where} holds {fault.cell[:60]!r}, {fault.cause}. {fault.cure}"
        ) from None
    want.style = {**want.style, **style}
    return (np.rint(values * 1e6).astype("datetime64[us]") if kind == "date" else values)[places]


def _kind(cells: list[str], filled: Array, counts: Array) -> str:
    """The kind of a column, from its distinct cells and the count of each."""

    def mostly(good: Array) -> bool:
        return bool(
            good.sum() >= FEWEST_AMOUNTS and counts[good].sum() >= 0.9 * counts[filled].sum()
        )

    if any(map(spelling.is_code, cells)):
        return "text"
    kinds = np.array(list(map(spelling.kind_of_cell, cells)))
    bounds = np.array([bool(spelling.is_bound(cell)) for cell in cells])
    for kind in "number", "date":
        good = kinds == kind
        exact = (good & ~bounds).sum()
        # A lone word on top may be a unit, or a second header.
        lone = (
            counts[0] == 1 and counts[good].sum() > 1 and exact == filled[1:].sum() and not good[0]
        )
        if exact == filled.sum() or lone or (exact >= FEWEST_AMOUNTS and mostly(good)):
            return kind
    first = cells[filled.argmax()]
    if (unit := re.fullmatch(UNIT, first)) and mostly(
        np.array([cell.lstrip("-+0123456789.,") == unit[1] for cell in cells])
    ):
        cure = "Take that out if they are amounts, or pass text=COLUMN if they are categories"
        raise Unclear(first, f"and most cells end in {unit[1].strip()!r}", cure)
    return "text"
