"""Where the table lies in a text: under which titles, with which header, and how wide."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise, tee, zip_longest
from statistics import median_high, mode
from typing import IO

from clevercsv.consistency import ConsistencyDetector
from clevercsv.dialect import SimpleDialect

from xpmlp.io import spelling
from xpmlp.io.cells import decimal_mark
from xpmlp.io.spelling import kind_of_cell
from xpmlp.io.tables.delimited import rows_of, wrong_length
from xpmlp.io.tables.form import MOST_COLUMNS, Form, key, tidy

SAMPLE_CELLS, SAMPLE_ROWS, LEAST_SAMPLE_ROWS, MOST_TITLES = 20_000, 500, 40, 30
LONGEST_LINE, MOST_SNIFFED = 2**24, 2**16
ROWS_COMPARED, COLUMNS_COMPARED = 100, 100


@dataclass(frozen=True)
class Row:
    cells: list[str]
    """Stripped of spaces."""
    lines: range
    """Numbered from 1."""
    quoted: bool = False
    """Whether its first cell is in quotes."""

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def extent(self) -> int:
        """The row's length, without empty cells at the end."""
        length = len(self.cells)
        while length and not self.cells[length - 1]:
            length -= 1
        return length


@dataclass(frozen=True)
class Layout:
    names: list[str]
    """Empty where the header has none, or there is no header."""
    empty: list[bool]
    """Whether each column holds nothing in the first rows."""
    decimal: str | None
    """The decimal mark that those rows show."""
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
    dialects = [SimpleDialect(mark, '"', "") for mark in ",;\t|" if mark in sample]
    if len(dialects) > 1:
        scores = ConsistencyDetector().compute_consistency_scores(sample, dialects)
        dialects.sort(key=lambda dialect: -(scores[dialect].Q or 0))
    return str(dialects[0].delimiter) if dialects else ","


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
        if _lacks_row_names(rows[i], rows[i + 1 :], form):
            titles, rows[i], form.header = i, Row(["", *rows[i].cells], rows[i].lines), True
            break
    top, *body = rows[titles:]
    if form.header is None:
        form.header = _is_header(top, body, form, names, usual)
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
    lines_above = top.lines[-1] if form.header else form.skip_rows
    mark = decimal_mark(cells[:ROWS_COMPARED] for cells in columns[:COLUMNS_COMPARED])
    return Layout(header, [not any(cells) for cells in columns], mark, lines_above)


def check_width(n_columns: int) -> None:
    if n_columns > MOST_COLUMNS:
        raise ValueError(
            f"it has {n_columns:,} columns, and the limit is {MOST_COLUMNS:,}. Keep fewer"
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
    named = [i for i, row in wide if _holds(row, names)]
    # A header that is shorter than its rows is a fault to report, and no title.
    short = [0] if names.issuperset(map(key, rows[0].cells)) and _holds(rows[0], names) else []
    return next(iter(named or short or [i for i, _ in wide]), 0)


def _holds(row: Row, names: set[str]) -> bool:
    """Names that are numbers could be values too, so they count only if all are there."""
    found = names and names.intersection(map(key, row.cells))
    return (len(names) > 2 and found == names) or not all(map(_is_value, found))


def _is_value(cell: str) -> bool:
    return kind_of_cell(cell) in ("number", "date")


def _lacks_row_names(top: Row, body: list[Row], form: Form) -> bool:
    """Whether `top` is a header as R writes one, with no cell above the names of the rows."""
    n_names = len(top.cells)
    if not 1 < n_names == top.filled or {len(row.cells) for row in body} != {n_names + 1}:
        return False
    if not any(row.cells[-1] for row in body):  # The rows end in a delimiter.
        return False
    if any(map(_is_value, top.cells)) or len({row.cells[0] for row in body}) < len(body):
        return False
    # Under a title, it is the next row that has words above values.
    pairs = zip(body[0].cells, body[-1].cells, strict=False)
    if any(kind_of_cell(first) == "text" and _is_value(last) for first, last in pairs):
        return False
    # Decimal commas with no quotes make a row longer too.
    cut = all(any((a + b).isdigit() for a, b in pairwise(row.cells[1:])) for row in body)
    if form.delimiter == "," and cut and not any("." in "".join(row.cells) for row in body):
        return all(row.quoted for row in body)
    return any(map(_is_value, body[0].cells)) or form.header is True


def _is_header(top: Row, body: list[Row], form: Form, names: set[str], usual: bool | None) -> bool:
    blanks, numbers = set(form.blanks), [cell for cell in top.cells if cell.isdecimal()]
    steps = {int(b[:9]) - int(a[:9]) for a, b in pairwise(numbers)}
    if _holds(top, names):
        return True
    counts = numbers[:1] in (["0"], ["1"]) and steps == {1} and top.cells[-1] == numbers[-1]
    telling = len(numbers) > 3 or all("." in cell for row in body[:1] for cell in row.cells)
    if counts and numbers[0] == "0" and top.cells in (["", *numbers], numbers * telling):
        return True  # As pandas names columns.
    if top.cells == ["", "0"] and body and body[0].cells[0] == "0":
        return True  # As pandas writes a Series.
    like_data = repeats = years = False
    half = COLUMNS_COMPARED // 2
    for i in sorted({*range(len(top.cells))[:half], *range(len(top.cells))[-half:]}):
        first, cells = top.cells[i], [row.cells[i : i + 1] for row in body[:ROWS_COMPARED]]
        below = [cell for (cell,) in filter(None, cells) if cell not in blanks]
        if first in blanks or (kind := kind_of_cell(first)) == "gap":
            continue
        kinds = Counter(map(kind_of_cell, below))
        values = kinds["number"] + kinds["date"] * (kind == "text")
        if kind != "number" and first not in below and values > 0.8 * len(below):
            return True  # A word above numbers or dates, or a date above numbers.
        if _is_year(first) and below and sum(map(_is_year, below)) <= len(below) / 2:
            years = True
        elif kind != "text" or first in below:
            like_data = True
        repeats |= 2 * len(set(below)) <= len(below) > 0
    if years and not like_data and len(steps) == 1 and 0 < abs(min(steps)) <= 10:
        return True
    labels = (years and not like_data) or (counts and len(top.cells) > len(numbers) > 2)
    if like_data and not labels:
        return False
    if usual is None and body and (labels or not repeats):
        raise ValueError(
            f"line {top.lines[0]} could be a header or a row. Pass header=True or header=False"
        )
    return usual is not False and not labels


def _is_year(cell: str) -> bool:
    return len(cell) == 4 and cell.isdecimal() and 1900 <= int(cell) <= 2100


def _may_be_a_row(row: Row, first: Row) -> bool:
    full_length = len(row.cells) == len(first.cells)
    return row.filled > 1 or (full_length and (row.extent > 1 or _is_value(row.cells[0])))


def _with_first_rows(first: Row, rows: list[Row], body: list[Row]) -> list[Row]:
    """With no header to end the titles, a row that has empty cells is one of the table's."""
    if len(first.cells) < body[0].extent:
        raise ValueError(
            f"line {first.lines[0]} has {len(first.cells)} cells, where the rows have "
            f"{body[0].extent}. Complete it, or pass skip_rows={body[0].lines[0] - 1}"
        )
    return rows[rows.index(first) :]
