"""Where the table lies in a text: under which titles, with which header, and how wide."""

import csv
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from statistics import median_high, mode
from typing import IO

from clevercsv.consistency import ConsistencyDetector
from clevercsv.dialect import SimpleDialect

from xpmlp.io.tables import spelling
from xpmlp.io.tables.form import MOST_COLUMNS, Form, key, tidy

SAMPLE_CELLS, LEAST_SAMPLE_ROWS, MOST_TITLES = 20_000, 40, 30
LONGEST_LINE, MOST_SNIFFED = 2**24, 2**16


@dataclass(frozen=True)
class Row:
    cells: list[str]
    """Stripped of spaces."""
    line: int
    """The number of its first line, from 1."""

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def extent(self) -> int:
        """Its length, without empty cells at the end."""
        length = len(self.cells)
        while length and not self.cells[length - 1]:
            length -= 1
        return length


@dataclass(frozen=True)
class Layout:
    names: list[str]
    """Empty where the header has none, or there is no header."""
    columns: list[list[str]]
    """The cells of the first rows."""
    lines_above: int
    """Titles and the header."""


def delimiter_of(text: IO[str], skip_rows: int) -> str:
    sample = ""
    for n_lines, line in enumerate(islice(_lines(text), skip_rows, None), 1):
        sample = (sample + line.replace("\0", ""))[:MOST_SNIFFED]
        # An odd number of quotes means that the sample would end within a cell.
        if len(sample) == MOST_SNIFFED or (
            n_lines >= LEAST_SAMPLE_ROWS and sample.count('"') % 2 == 0
        ):
            break
    dialects = [SimpleDialect(mark, '"', "") for mark in ",;\t|"]
    scores = ConsistencyDetector().compute_consistency_scores(sample, dialects)
    return str(max(dialects, key=lambda dialect: scores[dialect].Q or 0).delimiter)


def layout_of(text: IO[str], form: Form, expected: Collection[str], usual: bool | None) -> Layout:
    """Fills in `form.header` and `form.skip_rows`.

    The header is likely to hold the `expected` names. `usual` says whether files like this one
    have a header, and decides only if the cells cannot.
    """
    rows = _first_rows(text, form)
    if not rows:
        raise ValueError("it is empty")
    names = set(map(key, expected))
    titles = 0 if form.skip_rows is not None else _count_titles(rows, names)
    top, *body = rows[titles:]
    if form.header is None:
        form.header = _is_header(top, body, form, names, usual)
    if not form.header:
        body.insert(0, top)
        if doubtful := [row for row in rows[:titles] if _may_be_a_row(row, top)]:
            body = _with_first_rows(doubtful[0], rows, body)
    form.skip_rows = (top if form.header else body[0]).line - 1
    if not body:
        raise ValueError("it has a header, but no rows")
    width = len(top.cells) if form.header else mode(len(row.cells) for row in body)
    if long := next((row for row in body if row.extent > width), None):
        raise ValueError(too_many_cells(long.line, long.extent, width))
    width = max(len(row.cells) for row in (top, *body))
    header = [tidy(name) if form.header else "" for name in _padded(top, width)]
    columns = [list(column) for column in zip(*(_padded(row, width) for row in body), strict=True)]
    return Layout(header, columns, top.line + _breaks(top) if form.header else form.skip_rows)


def check_width(n_columns: int) -> None:
    if n_columns > MOST_COLUMNS:
        raise ValueError(
            f"it has {n_columns:,} columns, and the limit is {MOST_COLUMNS:,}. Keep fewer"
        )


def too_many_cells(line: int, found: int, expected: int) -> str:
    return (
        f"line {line} has {found} cells, where others have {expected}. Put quotes around text "
        "that holds the delimiter, or pass delimiter=CHARACTER"
    )


def _lines(text: IO[str]) -> Iterator[str]:
    while line := text.readline(LONGEST_LINE):
        if len(line) == LONGEST_LINE:
            raise ValueError(f"a line has over {LONGEST_LINE:,} characters. Keep fewer columns")
        yield line


def _first_rows(text: IO[str], form: Form) -> list[Row]:
    """Those that are not empty."""
    skipped, rows, n_cells = form.skip_rows or 0, list[Row](), 0
    lines = islice(_lines(text), skipped, None)
    reader = csv.reader(lines, delimiter=form.delimiter or ",", skipinitialspace=True)
    line = skipped + 1
    for found in reader:
        check_width(len(found))
        if (row := Row([cell.strip(spelling.SPACES) for cell in found], line)).filled:
            rows.append(row)
            n_cells += len(found)
        line = skipped + reader.line_num + 1
        if n_cells >= SAMPLE_CELLS and len(rows) >= LEAST_SAMPLE_ROWS:
            break
    return rows


def _count_titles(rows: list[Row], names: set[str]) -> int:
    """A title fills far fewer cells than the rows of the table do, or has fewer."""
    later = rows[len(rows) // 2 :]
    filled, extent = median_high(r.filled for r in later), median_high(r.extent for r in later)
    wide = [
        (i, row)
        for i, row in enumerate(rows[:MOST_TITLES])
        if 2 * row.filled > filled and len(row.cells) >= extent
    ]
    named = [i for i, row in wide if _holds(row, names)]
    # A header that is shorter than its rows is a fault to report, and no title.
    short = [0] if names.issuperset(map(key, rows[0].cells)) and _holds(rows[0], names) else []
    return next(iter(named or short or [i for i, _ in wide]), 0)


def _holds(row: Row, names: set[str]) -> bool:
    """Names that are numbers could be values too, so they count only if all are there."""
    found = names and names.intersection(map(key, row.cells))
    return (len(names) > 2 and found == names) or not all(map(spelling.is_value, found))


def _is_header(top: Row, body: list[Row], form: Form, names: set[str], usual: bool | None) -> bool:
    blanks, counting = set(form.blanks), [str(i) for i in range(len(top.cells))]
    if _holds(top, names) or (len(top.cells) > 3 and top.cells == counting):  # As pandas writes.
        return True
    like_data = repeats = False
    for i, first in enumerate(top.cells):
        below = Counter(row.cells[i] for row in body[:100] if i < len(row.cells))
        below = Counter({cell: n for cell, n in below.items() if cell not in blanks})
        if first in blanks or spelling.is_no_number(first):
            continue
        if spelling.is_value(first) or first in below:
            like_data = True
        elif sum(n for cell, n in below.items() if spelling.is_value(cell)) > 0.8 * below.total():
            return True  # A word above numbers or dates.
        repeats |= 2 * len(below) <= below.total() > 0
    if like_data:
        return False
    if usual is None and body and not repeats:
        raise ValueError(
            f"line {top.line} could be a header or a row. Pass header=True or header=False"
        )
    return usual is not False


def _may_be_a_row(row: Row, first: Row) -> bool:
    full_length = len(row.cells) == len(first.cells)
    return row.filled > 1 or (full_length and (row.extent > 1 or spelling.is_value(row.cells[0])))


def _with_first_rows(first: Row, rows: list[Row], body: list[Row]) -> list[Row]:
    """With no header to end the titles, a row that has empty cells is one of the table's."""
    if len(first.cells) < body[0].extent:
        raise ValueError(
            f"line {first.line} has {len(first.cells)} cells, where the rows have "
            f"{body[0].extent}. Complete it, or pass skip_rows={body[0].line - 1}"
        )
    return rows[rows.index(first) :]


def _padded(row: Row, width: int) -> list[str]:
    return row.cells + [""] * (width - len(row.cells))


def _breaks(row: Row) -> int:
    return sum(cell.count("\n") for cell in row.cells)
