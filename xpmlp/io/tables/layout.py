"""Where the table lies in a text: under which titles, with which header, and how wide."""

import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice, tee, zip_longest
from statistics import median_high, mode
from typing import IO

from clevercsv.consistency import ConsistencyDetector
from clevercsv.dialect import SimpleDialect

from xpmlp.io import spelling
from xpmlp.io.cells import decimal_mark
from xpmlp.io.tables.delimited import rows_of, wrong_length
from xpmlp.io.tables.form import MOST_COLUMNS, Form, key, tidy
from xpmlp.io.tables.headers import (
    COLUMNS_COMPARED,
    ROWS_COMPARED,
    Row,
    holds_names,
    holds_units,
    is_header,
    is_value,
    lacks_row_names,
)

SAMPLE_CELLS, SAMPLE_ROWS, LEAST_SAMPLE_ROWS, MOST_TITLES = 20_000, 500, 40, 30
LONGEST_LINE, MOST_SNIFFED = 2**24, 2**16


@dataclass(frozen=True)
class Layout:
    names: list[str]
    """Empty where the header has none, or there is no header."""
    empty: list[bool]
    """Whether each column holds nothing in the first rows."""
    decimal: str | None
    """The decimal mark that those rows show."""
    lines_above: int
    """Titles, the header and its units."""


def delimiter_of(text: IO[str], skip_rows: int, usual: str | None) -> str:
    sample = ""
    for n_lines, line in enumerate(islice(_lines(text), skip_rows, None), 1):
        sample = (sample + line.replace("\0", ""))[:MOST_SNIFFED]
        # An odd number of quotes means that the sample would end within a cell.
        if len(sample) == MOST_SNIFFED or (
            n_lines >= LEAST_SAMPLE_ROWS and sample.count('"') % 2 == 0
        ):
            break
    dialects = [SimpleDialect(mark, '"', "") for mark in ",;\t|" if mark in sample]
    if len(dialects) > 1:
        scores = ConsistencyDetector().compute_consistency_scores(sample, dialects)
        dialects.sort(key=lambda dialect: -(scores[dialect].Q or 0))
    mark = str(dialects[0].delimiter) if dialects else ","
    if (mark == "\t" or not dialects) and _are_lined_up(sample.splitlines()[1:] or [""], mark):
        if usual in (" ", "\t"):
            return usual
        raise ValueError(
            'its columns seem to be lined up with spaces. Pass delimiter="space" if they are, '
            'and delimiter="tab" if not'
        )
    return mark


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
    for i in (titles - 1, titles)[titles == 0 :] if form.header is not False else ():
        if lacks_row_names(rows[i], rows[i + 1 :], form):
            titles, rows[i], form.header = i, Row(["", *rows[i].cells], rows[i].lines), True
            break
    top, *body = rows[titles:]
    n_units = int(len(body) > 1 and holds_units(body[0], body[1:], form))
    if form.header is None:
        form.header = is_header(top, body[n_units:], form, names, usual)
    last = body.pop(0) if form.header and n_units else top
    if last is not top:
        warnings.warn(f"Line {last.lines[0]} holds units, and is left out.", stacklevel=5)
    if not form.header:
        body.insert(0, top)
        if doubtful := [row for row in rows[:titles] if _may_be_a_row(row, top)]:
            body = _with_first_rows(doubtful[0], rows, body)
    form.skip_rows = (top if form.header else body[0]).lines[0] - 1
    if not body:
        raise ValueError("it has a header, but no rows")
    usual_length = mode(len(row.cells) for row in body)
    least = top.extent if form.header else usual_length
    most = len(top.cells) if form.header else usual_length
    if long := next((row for row in body if row.extent > most), None):
        raise wrong_length(long.lines[0], long.extent, most)
    # The header and the rows may differ in the empty cells at their ends.
    width = max(least, usual_length, *(row.extent for row in body))
    header = [*map(tidy, top.cells * form.header), *[""] * width][:width]
    columns = [*zip_longest(*(row.cells for row in body), fillvalue=""), *[()] * width][:width]
    lines_above = last.lines[-1] if form.header else form.skip_rows
    mark = decimal_mark(cells[:ROWS_COMPARED] for cells in columns[:COLUMNS_COMPARED])
    return Layout(header, [not any(cells) for cells in columns], mark, lines_above)


def check_width(n_columns: int) -> None:
    if n_columns > MOST_COLUMNS:
        raise ValueError(
            f"it has {n_columns:,} columns, and the limit is {MOST_COLUMNS:,}. Keep fewer"
        )


def _are_lined_up(lines: list[str], mark: str) -> bool:
    """Whether the first cell of each line is several numbers."""
    cells = [line.partition(mark)[0].strip() for line in lines]
    return all(
        " " in cell and not is_value(cell) and all(map(is_value, cell.split())) for cell in cells
    )


def _lines(text: IO[str]) -> Iterator[str]:
    while line := text.readline(LONGEST_LINE):
        if len(line) == LONGEST_LINE:
            raise ValueError(f"a line has over {LONGEST_LINE:,} characters. Keep fewer columns")
        yield line


def _first_rows(text: IO[str], form: Form) -> list[Row]:
    """The first rows that are not empty. Most of them lie below any titles."""
    skipped, rows, n_cells, n_wide, sparse = form.skip_rows or 0, list[Row](), 0, 0, True
    texts, again = tee(islice(_lines(text), skipped, None))
    for lines, cells in rows_of(texts, str(form.delimiter), skipped + 1):
        check_width(len(cells))
        quoted = "".join(islice(again, len(lines))).startswith('"')
        if (row := Row([cell.strip(spelling.SPACES) for cell in cells], lines, quoted)).filled:
            rows.append(row)
            n_cells, n_wide = n_cells + len(cells), n_wide + (row.filled > COLUMNS_COMPARED)
            sparse &= not row.cells[-1]  # An empty last column may yet be filled.
        enough = len(rows) >= LEAST_SAMPLE_ROWS or n_wide > 2 + len(rows) / 2
        if (len(rows) >= SAMPLE_ROWS and not sparse) or (n_cells >= SAMPLE_CELLS and enough):
            break
    return rows


def _count_titles(rows: list[Row], names: set[str]) -> int:
    """A title fills far fewer cells than the rows of the table do, or has fewer."""
    later = rows[len(rows) // 2 :]
    filled, extent = median_high(r.filled for r in later), median_high(r.extent for r in later)
    wide = [
        (i, row)
        for i, row in enumerate(rows[:MOST_TITLES])
        if (2 * row.filled > filled or row.cells == ["", "0"]) and len(row.cells) >= extent
    ]
    named = [i for i, row in wide if holds_names(row, names)]
    # A header that is shorter than its rows is a fault to report, and no title.
    short = [0] if names.issuperset(map(key, rows[0].cells)) and holds_names(rows[0], names) else []
    return next(iter(named or short or [i for i, _ in wide]), 0)


def _may_be_a_row(row: Row, first: Row) -> bool:
    full_length = len(row.cells) == len(first.cells)
    return row.filled > 1 or (full_length and (row.extent > 1 or is_value(row.cells[0])))


def _with_first_rows(first: Row, rows: list[Row], body: list[Row]) -> list[Row]:
    """With no header to end the titles, a row that has empty cells is one of the table's."""
    if len(first.cells) < body[0].extent:
        raise ValueError(
            f"line {first.lines[0]} has {len(first.cells)} cells, where the rows have "
            f"{body[0].extent}. Complete it, or pass skip_rows={body[0].lines[0] - 1}"
        )
    return rows[rows.index(first) :]
