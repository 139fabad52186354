"""From a file to text. Its first bytes say what it is, whatever its name."""

import csv
import gzip
import io
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import chardet

from xpmlp.extras import extra

Opener: TypeAlias = Callable[[], BinaryIO]

GZIP, PARQUET, WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
UNICODE = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"
WINDOWS = "cp1252", "cp1250", "cp1251", "cp1253", "cp1255", "cp1256", "cp932", "cp949", "gb18030"


def opener(path: Path) -> Opener:
    """Opens the content afresh each time. A pipe can be read only once, so it is kept."""
    if path.is_dir():
        raise ValueError("it is a folder. Name a CSV, Parquet or xlsx file")
    piped = None if path.is_file() else path.read_bytes()

    def content(unzip: bool = False) -> Any:
        if piped is None:
            return gzip.open(path) if unzip else path.open("rb")
        return gzip.open(io.BytesIO(piped)) if unzip else io.BytesIO(piped)

    if not signature(content).startswith(GZIP):
        return content
    if signature(unzipped := partial(content, unzip=True)) not in (PARQUET, *WORKBOOKS):
        return unzipped
    with unzipped() as file:  # Their readers jump about, which gzip cannot.
        return _kept(file.read())


def signature(content: Opener) -> bytes:
    with content() as file:
        return file.read(4)


def encoding_of(content: Opener, legacy: Sequence[str]) -> str:
    """Judged from the first stretch that is not plain ASCII, wherever in the file that is."""
    with content() as file:
        blocks = iter(lambda: file.read(2**16) + file.readline(2**16), b"")
        block = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    if (name := chardet.detect(block, include_encodings=[*UNICODE, *legacy])["encoding"]) is None:
        raise ValueError("it is not a table. Save it as CSV, Parquet or xlsx")
    return "utf-8" if name == "ascii" else name.lower()


def sheet_as_csv(content: Opener, name: str | None, decimal: str) -> tuple[Opener, str]:
    """A sheet has titles and numbers typed as text just as a CSV file has, so it is read as one."""
    calamine = extra("python_calamine", "cli")
    try:
        with content() as file:
            book = calamine.CalamineWorkbook.from_filelike(file)
        sheet = _choose(book, name, calamine)
    except calamine.CalamineError as error:
        raise ValueError(
            f"it is not a workbook, or is damaged or locked ({error}). Save it again, or unzip it"
        ) from None
    text = io.StringIO()
    rows = sheet.to_python(skip_empty_area=False)
    csv.writer(text).writerows([_written(cell, decimal) for cell in row] for row in rows)
    return _kept(text.getvalue().encode()), sheet.name


def _choose(book: Any, name: str | None, calamine: Any) -> Any:
    if name in book.sheet_names:
        return book.get_sheet_by_name(name, load_merged_cells=False)
    if name is None:
        usual = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
        shown = (
            about.name for about in book.sheets_metadata if (about.typ, about.visible) == usual
        )
        sheets = [book.get_sheet_by_name(title, load_merged_cells=False) for title in shown]
        # A cover sheet or a page of notes has one column.
        tables = [s for s in sheets if s.width > 1] or [s for s in sheets if s.width] or sheets[:1]
        if len(tables) == 1:
            return tables[0]
    fault = "several sheets hold tables" if name is None else f"it has no sheet {name!r}"
    raise ValueError(f"{fault}. Pass sheet=NAME, with one of {book.sheet_names}")


def _written(cell: object, decimal: str) -> object:
    return repr(cell).removesuffix(".0").replace(".", decimal) if type(cell) is float else cell


def _kept(content: bytes) -> Opener:
    return partial(io.BytesIO, content)
