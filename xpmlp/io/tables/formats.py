"""A file's rows, as blocks of Arrow columns."""

import io
import re
from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from xpmlp.io.tables import delimited, layout, sheets, source
from xpmlp.io.tables.encoding import encoding_of
from xpmlp.io.tables.form import DELIMITERS, Form, tidy

LONE_CR = re.compile(rb"\r[^\n]")


class Delimited:
    """CSV and its kin, or a sheet. Making one fills in `form`, from the file or else `usual`."""

    typed = False

    def __init__(
        self, content: source.Opener, form: Form, usual: Form, expected: Collection[str]
    ) -> None:
        self._form = form
        if source.signature(content) in source.WORKBOOKS:
            with content() as file:
                csv, form.sheet, form.decimal = sheets.sheet_as_csv(file, form.sheet, form.decimal)
            content = source.kept(csv)
            form.delimiter, form.encoding = ",", "utf-8"
        else:
            form.sheet = None
        self._content = content
        with content() as file:
            form.encoding = form.encoding or encoding_of(file, usual.encoding)
        encoding = "utf-8-sig" if form.encoding == "utf-8" else form.encoding
        with io.TextIOWrapper(content(), encoding) as text:
            form.delimiter = form.delimiter or layout.delimiter_of(
                text, form.skip_rows or 0, usual.delimiter
            )
        with io.TextIOWrapper(content(), encoding) as text:
            found = layout.layout_of(text, form, expected, usual.header)
        self.names, self.empty, self._lines_above = found.names, found.empty, found.lines_above
        form.decimal = (
            form.decimal
            or found.decimal
            or (usual.decimal if usual.delimiter == form.delimiter and not usual.sheet else None)
            or ("." if form.delimiter == "," else None)
        )

    def __str__(self) -> str:
        form = self._form
        delimiter = DELIMITERS.get(str(form.delimiter), repr(form.delimiter))
        parts = [
            f"sheet {form.sheet!r}" if form.sheet else f"{form.encoding}, {delimiter}-separated",
            form.decimal == "," and "decimal commas",
            form.skip_rows and f"from line {form.skip_rows + 1}",
            "with a header" if form.header else "no header",
        ]
        return ", ".join(part for part in parts if part)

    def blocks(self) -> Iterator[Any]:
        form, width = self._form, len(self.names)
        with self._content() as file:
            # Most files can go to Arrow as they are, but not those whose lines end in a lone CR.
            ready = form.encoding in ("utf-8", "utf-8-sig") and not LONE_CR.search(file.read(2**16))
        with self._content() if ready else io.TextIOWrapper(self._content(), form.encoding) as file:
            for _ in range(self._lines_above):
                file.readline()
            yield from delimited.blocks_of(file, str(form.delimiter), width, self._lines_above + 1)


class Parquet:
    typed = True
    """Whether the format's text is text, even if that is all digits or "NA"."""

    def __init__(self, content: source.Opener, form: Form) -> None:
        self._content, form.header = content, True
        with content() as file:
            stored = pq.read_schema(file).names
        layout.check_width(len(stored))
        self.names = ["" if name.startswith("__index_level_") else tidy(name) for name in stored]
        self.empty = [False] * len(stored)

    def __str__(self) -> str:
        return "Parquet"

    def blocks(self) -> Iterator[Any]:
        with self._content() as file:
            for batch in pq.ParquetFile(file).iter_batches(max(1000, 2**22 // len(self.names))):
                wider = [
                    x.cast(pa.large_string()) if x.type == pa.string() else x for x in batch.columns
                ]
                yield pa.table(wider, batch.schema.names)


def as_stored(column: Any) -> Any:
    """A column of Parquet, as a pandas Series."""
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    elif pa.types.is_duration(column.type):
        return column.to_pandas().dt.total_seconds()
    elif pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp(column.type.unit))  # In UTC, as text dates are.
    return column.to_pandas(date_as_object=False)


def as_text(column: Any) -> Any:
    """A column of Parquet, as Arrow's text. Long whole numbers keep all their digits."""
    if not (pa.types.is_integer(column.type) or column.type == pa.large_string()):
        column = pa.chunked_array(pa.array(as_stored(column).astype(str)))
    return column.cast(pa.large_string())
