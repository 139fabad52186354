"""Whether a row near the top of a table is its header, its units, or data."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from xpmlp.io.spelling import CURRENCY, kind_of_cell, number_readings
from xpmlp.io.tables.form import Form, key

ROWS_COMPARED, COLUMNS_COMPARED = 100, 100
is_unit = re.compile(
    rf"\[.*\]|\(.*\)|\S*[°º%‰²³µμΩ^]\S*|\w{{1,5}}(/\w{{1,5}})+|[kM]?({CURRENCY})"
    r"|(?i:[nmckdh]?([mgslvawjnk]|pa|hz|wh|mol|bar)|[ht]|min|sec|(hour|day|year|unit)s?|deg ?[cf]?"
    r"|ft|in|lbs?|oz|ha|mph|psi|rpm|pp[bm]|db|k?cal|mmhg|utc)"
).fullmatch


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


def holds_names(row: Row, names: set[str]) -> bool:
    """Names that are numbers could be values too, so they count only if all are there."""
    found = names and names.intersection(map(key, row.cells))
    return (len(names) > 2 and found == names) or not all(map(is_value, found))


def is_value(cell: str) -> bool:
    return kind_of_cell(cell) in ("number", "date")


def lacks_row_names(top: Row, body: list[Row], form: Form) -> bool:
    """Whether `top` is a header as R writes one, with no cell above the names of the rows."""
    n_names = len(top.cells)
    if n_names != top.filled or {len(row.cells) for row in body} != {n_names + 1}:
        return False
    if n_names == 1 and not top.quoted:  # A title.
        return False
    if not any(row.cells[-1] for row in body):  # The rows end in a delimiter.
        return False
    if any(map(is_value, top.cells)) or len({row.cells[0] for row in body}) < len(body):
        return False
    # Under a title, it is the next row that has words above values.
    pairs = zip(body[0].cells, body[-1].cells, strict=False)
    if any(kind_of_cell(first) == "text" and is_value(last) for first, last in pairs):
        return False
    # Decimal commas with no quotes make a row longer too.
    cut = all(any((a + b).isdigit() for a, b in pairwise(row.cells[1:])) for row in body)
    if form.delimiter == "," and cut and not any("." in "".join(row.cells) for row in body):
        return all(row.quoted for row in body)
    return any(map(is_value, body[0].cells)) or form.header is True


def holds_units(row: Row, body: list[Row], form: Form) -> bool:
    """Whether `row` has units such as kg or [m/s] above numbers, and no other text above text."""
    if len(row.cells) > 1 and not "".join(row.cells).strip("-="):  # No units, or a rule.
        return True
    above_values = []
    for cell, below in _columns(row, body, form):
        if cell in below or is_value(cell):
            return False
        if _mostly_values(below):
            above_values.append(bool(is_unit(cell)))
        elif not is_unit(cell):
            return False
    return len(row.cells) > 1 and 2 * sum(above_values) >= len(above_values) > 0


def is_header(top: Row, body: list[Row], form: Form, names: set[str], usual: bool | None) -> bool:
    """`usual` says whether files like this one have a header, and decides only a doubt."""
    body = [row for row in body if row.cells != top.cells] or body  # Files joined end to end.
    if holds_names(top, names) or _is_of_pandas(top, body):
        return True
    like_data, repeats, odd = False, False, []
    for first, below in _columns(top, body, form):
        kind = kind_of_cell(first)
        if kind != "number" and first not in below and _mostly_values(below, kind == "text"):
            return True  # A word above numbers or dates, or a date above numbers.
        if kind == "number" and _stands_out(first, below):
            odd.append(first)
        else:
            like_data |= kind != "text" or first in below
        repeats |= 2 * len(set(below)) <= len(below) > 0
    years = all(map(_is_year, odd))
    labels = not like_data and len(odd) > (0 if years else 1)
    steps = {abs(int(b) - int(a)) for a, b in pairwise(filter(_is_year, top.cells))}
    if labels and years and len(steps) == 1 and 0 < min(steps) <= 10:
        return True
    labels |= _counts_up(top.cells)
    if (like_data or odd) and not labels:
        return False
    if usual is None and body and (labels or not repeats):
        raise ValueError(
            f"line {top.lines[0]} could be a header or a row. Pass header=True or header=False"
        )
    return usual is not False and not labels


def _columns(top: Row, body: list[Row], form: Form) -> Iterator[tuple[str, list[str]]]:
    """Each filled cell near the ends of `top`, with the filled cells below it."""
    blanks, places, half = set(form.blanks), range(len(top.cells)), COLUMNS_COMPARED // 2
    for i in sorted({*places[:half], *places[-half:]}):
        if top.cells[i] not in blanks and kind_of_cell(top.cells[i]) != "gap":
            cells = (row.cells[i] for row in body[:ROWS_COMPARED] if i < len(row.cells))
            yield top.cells[i], [cell for cell in cells if cell not in blanks]


def _mostly_values(cells: list[str], dates_too: bool = True) -> bool:
    kinds = Counter(map(kind_of_cell, cells))
    return kinds["number"] + kinds["date"] * dates_too > 0.8 * len(cells)


def _is_of_pandas(top: Row, body: list[Row]) -> bool:
    """Whether `top` numbers the columns from 0, and is too long or too plain to be a row."""
    indexed = not top.cells[0]
    names, first = top.cells[indexed:], body[0].cells if body else ["0."]
    if names != _numbered(0, len(names)):
        return False
    if indexed:
        return len(names) > 1 or first[0] == "0"
    return len(names) > 3 or (len(names) > 1 and all("." in cell for cell in first))


def _counts_up(cells: list[str]) -> bool:
    """Whether a row ends in 0, 1, 2 and so on, or in 1, 2, 3 after a word."""
    numbers = [cell for cell in cells if cell.isdecimal()]
    start = int(len(numbers) < len(cells) and numbers[:1] == ["1"])
    return len(numbers) > 2 and cells[-len(numbers) :] == _numbered(start, len(numbers))


def _numbered(start: int, n: int) -> list[str]:
    return list(map(str, range(start, start + n)))


def _stands_out(first: str, below: list[str]) -> bool:
    """Whether a number is unlike its column, as a year or a wavelength is that names it."""
    if _is_year(first):
        return 2 * sum(map(_is_year, below)) <= len(below) > 0
    sizes = [abs(x) for cell in below for x in number_readings(cell)[1].values()]
    own = min(map(abs, number_readings(first)[1].values()))
    return bool(below) and own > 10 * max(sizes, default=-1)


def _is_year(cell: str) -> bool:
    return len(cell) == 4 and cell.isdecimal() and 1900 <= int(cell) <= 2100
