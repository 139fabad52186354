"""Rows that are not data: empty ones, repeated headers, totals, and notes under the table."""

import re
import warnings
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xpmlp.arrays import Array
from xpmlp.io.spelling import kind_of_cell
from xpmlp.io.tables.strings import (
    Arrow,
    bytes_at,
    cells_at,
    is_short,
    joined,
    matches,
    to_numpy,
    trimmed,
)
from xpmlp.machine import default_threads
from xpmlp.pool import ThreadPool

Labels: TypeAlias = dict[int, str]
"""The text that marks a row, by the row's number."""

LABEL_COLUMNS, LAST_ROWS, SAMPLE_ROWS, MOST_MISSES = 4, 30, 30, 100
TOTAL = r"(?i)\s*(?:(?:\S+ ){0,3}(?:sub|grand)?-?totals?:?|(?:sub-?)?totals?:?(?: \S+){1,3})\s*"
is_subtotal = re.compile(r"(?i)\b(sub|grand)[- ]?total").search
SUM = (
    r"(?i)(?:sum|summ?a|totaa?l[et]?|sous-total|(?:ins)?gesamt|razem|celkem|toplam|итого|合[计計]"
    r"|(?:\S+ ){0,3}(?:zwischen|gesamt|teil)?(?:summe|ergebnis)):?"
)
"""Rarer labels of totals, which are looked for only where the last rows have one."""
is_sum = re.compile(SUM).fullmatch
is_average = re.compile(r"(?i)(average|mean|median):?").fullmatch
is_note = re.compile(r"(?is)((data )?sources?|(foot)?notes?) ?:.*|([*†‡©]+|# ) ?\w.*").fullmatch


def empty_rows(columns: list[Arrow]) -> Array:
    empty = np.ones(len(columns[0]), bool)
    for column in columns:
        cells = column if empty.all() else column.filter(empty)
        if cells.type == pa.large_string():
            blank = is_short(trimmed(joined([cells])), 0)
        else:
            blank = cells.is_null(nan_is_null=True).to_numpy()
        empty[empty] = blank
        if not empty.any():
            break
    return empty


def repeated_headers(columns: list[Arrow], names: list[str]) -> Labels:
    """The rows that spell out the header again, as in files that were joined end to end."""
    named = [(x, name) for x, name in zip(columns, names, strict=True) if name][:LABEL_COLUMNS]
    same = np.full(len(columns[0]), len(named) > 1 and not "".join(names).isdecimal())
    for column, name in named:
        if not same.any() or column.type != pa.large_string():
            return {}
        same &= to_numpy(pc.equal(column, name).fill_null(False))
    return dict.fromkeys(np.flatnonzero(same).tolist(), ", ".join(filter(None, names)))


def labelled_rows(columns: list[Arrow], filled: Array) -> tuple[Labels, Labels]:
    """The rows that cannot be data, and those that may be totals."""
    sure, possible, rows = Labels(), Labels(), np.flatnonzero(filled)
    if len(columns) == 1:
        return sure, possible
    texts = [joined([x]) for x in columns[:LABEL_COLUMNS] if x.type == pa.large_string()]
    with ThreadPool(default_threads()) as pool:
        found = list(pool.map(partial(_totals_in, rows[-LAST_ROWS:]), texts))
    for cells, (labels, last) in zip(texts, found, strict=True):
        if labels:
            above = _labels(cells, rows[rows < min(labels)][:SAMPLE_ROWS]).values()
            among_values = set(map(kind_of_cell, above)) - {"gap"} in ({"number"}, {"date"})
            near = range(max(labels) - 2, max(labels) + 3)
            labels |= {row: cell for row, cell in last.items() if row in near and is_average(cell)}
            sure |= {row: x for row, x in labels.items() if among_values or is_subtotal(x)}
            possible |= labels
    return dict(sorted((sure | _notes(texts, rows)).items())), possible


def ends_in_sums(frame: Any) -> bool:
    """Whether each number of the last row is the sum of its column, and one dwarfs the others."""
    dwarfs = False
    for place, dtype in enumerate(frame.dtypes):
        if dtype.kind in "iuf" and np.isfinite(last := frame.iat[-1, place]):
            others = frame.iloc[:-1, place].astype(float)
            if not np.isclose(last, others.sum(), 1e-4, 0):
                return False
            dwarfs |= last > 4 * others.abs().max()
    return dwarfs


class Sums:
    """The sums of the rows read so far, which tell a total from a firm that is called Total."""

    def __init__(self) -> None:
        self._rest: Any = None
        """The frame of the latest rows. They are added up only if more rows follow."""
        self._all: Array = 0.0
        self._group: Array = 0.0
        self._most: Array = 0.0

    def totals(self, frame: Any, labels: Labels) -> Labels:
        """The `labels` whose rows are totals. A row that `frame` lacks is known to be one."""
        if self._rest is not None:
            self._add(_numbers(self._rest))
        self._rest = frame
        if not labels:
            return {}
        numbers, rows = _numbers(frame), sorted(labels)
        places = [*frame.index.searchsorted(rows), len(frame)]
        whole = np.nansum(numbers[~frame.index.isin(rows)], axis=0)
        found, dwarfing, start, misses = {}, [], 0, 0
        for row, place, end in zip(rows, places, places[1:], strict=False):
            self._add(numbers[start:place])
            start, there = place, row in frame.index
            sums = self._all, self._group, whole, np.nansum(numbers[place + 1 : end], axis=0)
            if there and (is_average(labels[row]) or _are_sums(numbers[place], sums)):
                found[row], start = labels[row], place + 1
            elif there and (np.abs(numbers[place]) > 4 * self._most).any(where=self._most > 0):
                dwarfing.append(row)
            if row in found or not there:
                self._group = 0.0
            elif (misses := misses + 1) > MOST_MISSES + len(found):
                break  # It is a category, and needs no more sums.
        self._rest = frame.iloc[start:]
        kept = [row for row in rows if row in frame.index and row not in found]
        n_totals = sum(not is_average(labels[row]) for row in labels.keys() - kept)
        if len(kept) > max(2, n_totals):
            return {}  # Total is one of the categories, and any sums are by chance.
        if dwarfing:
            raise ValueError(
                f"row {dwarfing[0] + 1} is called {labels[dwarfing[0]]!r} and dwarfs the rows "
                "above it, but is not their sum. Delete it if it is a total, or else rename it"
            )
        if any(labels[row].lower() == "total" for row in kept):
            warnings.warn("The row 'Total' holds no sums, and is read as data.", stacklevel=5)
        return found if n_totals else {}

    def _add(self, rows: Array) -> None:
        numbers = np.nan_to_num(rows, posinf=0, neginf=0)
        self._all, self._group = (x + numbers.sum(axis=0) for x in (self._all, self._group))
        self._most = np.maximum(self._most, np.abs(numbers).max(axis=0, initial=0))


def _numbers(frame: Any) -> Array:
    return frame.select_dtypes("number").to_numpy(float)


def _are_sums(row: Array, sums: tuple[Array, ...]) -> bool:
    """Whether half of a row's numbers are one of the `sums`. Years and rates do not add up."""
    if not (telling := np.nan_to_num(row) != 0).any():
        return len(row) > 0 and bool(np.isnan(row).all())
    return any(2 * (np.isclose(row, x, 1e-3, 0) & telling).sum() >= telling.sum() for x in sums)


def _totals_in(last_rows: Array, cells: Arrow) -> tuple[Labels, Labels]:
    """Two maps from a row to its label: the cells that name a total, and those in `last_rows`."""
    found, last = matches(cells, TOTAL, _may_say_total(cells)), _labels(cells, last_rows)
    if any(map(is_sum, last.values())):
        found |= matches(trimmed(cells), SUM)
    return _labels(cells, np.flatnonzero(found)), last


def _may_say_total(cells: Arrow) -> Array:
    """Whether each cell has the third letter of "total" or "sub", or an "l" near its end."""
    third, last, before = bytes_at(cells, 2, -1, -2) | 32
    return (third == ord("t")) | (third == ord("b")) | (last == ord("l")) | (before == ord("l"))


def _labels(cells: Arrow, rows: Array) -> Labels:
    pairs = zip(rows.tolist(), trimmed(cells_at(cells, rows)).to_pylist(), strict=True)
    return {row: cell for row, cell in pairs if cell}


def _notes(texts: list[Arrow], rows: Array) -> Labels:
    """The last rows that start as a note does, unless the first row starts so too."""
    notes, last = Labels(), [_labels(cells, rows[-LAST_ROWS:]) for cells in texts]
    for row in rows[: -LAST_ROWS - 1 : -1].tolist():
        first, *others = [column[row] for column in last if row in column] or [""]
        if not is_note(first) or (others and not first[0].isalpha()):
            break
        notes[row] = first
    top = (cell for cells in texts for cell in _labels(cells, rows[:1]).values())
    return {} if len(notes) < len(rows) and any(map(is_note, top)) else notes
