"""A workbook's sheet as CSV, since it has titles and numbers typed as text just as CSV has."""

import csv
import io
from typing import Any, BinaryIO, TypeAlias

from xpmlp.extras import extra
from xpmlp.io.cells import decimal_mark
from xpmlp.io.spelling import SPACES, kind_of_cell

Merges: TypeAlias = list[tuple[range, range]]
"""The rows and the columns of each merged cell."""


def sheet_as_csv(file: BinaryIO, name: str | None, decimal: str | None) -> tuple[bytes, str, str]:
    """The text in UTF-8, the sheet's name, and its decimal mark."""
    calamine = extra("python_calamine", "cli")
    try:
        book = calamine.CalamineWorkbook.from_filelike(file)
        sheet, ranges = _choose(book, name, calamine)
    except calamine.CalamineError as error:
        raise ValueError(
            f"it is not a workbook, or is damaged or locked ({error}). Save it again, or unzip it"
        ) from None
    rows = sheet.to_python(skip_empty_area=False)
    if rows:
        tall, wide = range(len(rows)), range(len(rows[0]))
        merges = [(tall[a : c + 1], wide[b : d + 1]) for (a, b), (c, d) in ranges]
        _unmerge(rows, [merge for merge in merges if all(merge)])
    # Numbers are written with the mark of those that were typed as text beside them.
    columns = list(zip(*rows, strict=True))
    typed = [[x.strip(SPACES) for x in cells if isinstance(x, str)] for cells in columns]
    typed = [[cell for cell in cells if kind_of_cell(cell) == "number"] for cells in typed]
    usual, text = decimal or decimal_mark(typed) or ".", io.StringIO()
    marks = (decimal or decimal_mark([cells]) or usual for cells in typed)
    csv.writer(text).writerows(zip(*map(_written, columns, marks), strict=True))
    return text.getvalue().encode(), sheet.name, usual


def _choose(book: Any, name: str | None, calamine: Any) -> tuple[Any, list[Any]]:
    """The sheet, and the corners of its merged cells."""

    def load(title: str) -> tuple[Any, list[Any]]:
        try:
            sheet = book.get_sheet_by_name(title, load_merged_cells=True)
        except calamine.MergedCellsNotSupported:  # In an OpenDocument file.
            return book.get_sheet_by_name(title, load_merged_cells=False), []
        return sheet, sheet.merged_cell_ranges

    if name and name in book.sheet_names:
        return load(name)
    if name is None:
        usual = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
        shown = [load(x.name) for x in book.sheets_metadata if (x.typ, x.visible) == usual]
        # A cover sheet or a page of notes has one column.
        tables = [s for s in shown if s[0].width > 1] or [s for s in shown if s[0].width]
        if len(tables := tables or shown[:1]) == 1:
            return tables[0]
    fault = "several sheets hold tables" if name is None else f"it has no sheet {name!r}"
    raise ValueError(f"{fault}. Pass sheet=NAME, with one of {book.sheet_names}")


def _unmerge(rows: list[list[Any]], merges: Merges) -> None:
    """Write each merged value into all its cells, and make one row of a header of several."""
    several = [len(row) - row.count("") > 1 for row in rows]
    top = several.index(True) if any(several) else 0
    for down, across in merges:
        if several[down[0]]:  # A title or a note stays one cell.
            for i in down:
                rows[i][across.start : across.stop] = [rows[down[0]][across[0]]] * len(across)
    while top + 2 < len(rows) and _heads(rows, top, merges):
        pairs = zip(rows[top], map(_plain, rows[top + 1]), strict=True)
        rows[top + 1] = [a if str(a).endswith(b) else f"{_plain(a)} {b}" for a, b in pairs]
        rows[top], top = [""] * len(rows[top]), top + 1


def _heads(rows: list[list[Any]], row: int, merges: Merges) -> bool:
    """Whether a row and the next are one header, whose lower row names what the upper one spans."""
    upper, lower, below = rows[row : row + 3]
    here = [(down, across) for down, across in merges if row in down]
    spanned = {j for _, across in here if len(across) > 1 for j in across}
    tall = {j for down, across in here if down[-1] > row for j in across}
    alone = [j for j, cell in enumerate(upper) if cell != "" and j not in spanned]
    words = all(isinstance(cell, str) for cell in lower)
    if words and all(lower[j] for j in spanned) and any(type(below[j]) is float for j in spanned):
        return True  # Words above numbers.
    fits = all(isinstance(upper[j], str) and (j in tall or lower[j] == "") for j in alone)
    return bool(here) and fits and (bool(alone) or words)


def _written(column: tuple[Any, ...], mark: str) -> list[Any]:
    return [_plain(cell).replace(".", mark) if type(cell) is float else cell for cell in column]


def _plain(cell: object) -> str:
    return str(
        int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < 1e21 else cell
    )
