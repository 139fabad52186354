"""Rows as their library gives them, in frames whose columns are numbered from 0."""

import io
import re
import warnings
from collections.abc import Collection, Iterator
from typing import IO, Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from xpmlp.io.tables import cells, layout, source
from xpmlp.io.tables.form import DELIMITERS, Form, tidy

Frame: TypeAlias = Any


class Delimited:
    """CSV and its kin, or a sheet. Making one fills in `form`, from the file or else `usual`."""

    typed = False

    def __init__(
        self, content: source.Opener, form: Form, usual: Form, expected: Collection[str]
    ) -> None:
        self._form = form
        if source.signature(content) in source.WORKBOOKS:
            form.delimiter, form.encoding, form.decimal = ",", "utf-8", form.decimal or "."
            content, form.sheet = source.sheet_as_csv(content, form.sheet, form.decimal)
        else:
            form.sheet = None
        self._content = content
        # A few rows say little about their code page, so one that is known is the only candidate.
        known = usual.encoding and not usual.encoding.startswith(("utf", "ascii"))
        pages = [str(usual.encoding)] if known else source.WINDOWS
        form.encoding = form.encoding or source.encoding_of(content, pages)
        with self._open() as text:
            form.delimiter = form.delimiter or layout.delimiter_of(text, form.skip_rows or 0)
        with self._open() as text:
            found = layout.layout_of(text, form, expected, usual.header)
        self.names, self._lines_above = found.names, found.lines_above
        self._samples = [set(column).difference(form.blanks) for column in found.columns]
        self._n_sampled = len(found.columns[0])
        self.empty = [not any(column) for column in found.columns]
        form.decimal = (
            form.decimal
            or cells.decimal_mark(self._samples)
            or (usual.decimal if usual.delimiter == form.delimiter else None)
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

    def whole(self, as_text: Collection[int]) -> Frame:
        dtypes = self._dtypes(as_text)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            (frame,) = self._parse(dtype=dtypes)
        # Where words turn up late among numbers, pandas has made numbers of only some cells.
        if mixed := [i for i, dtype in frame.dtypes.items() if dtype == "object"]:
            (frame[mixed],) = self._parse(dtype=str, usecols=mixed)
        return frame

    def chunks(self, as_text: Collection[int], rows: int) -> Iterator[Frame]:
        return self._parse(dtype=self._dtypes(as_text), chunksize=rows, low_memory=False)

    def _dtypes(self, as_text: Collection[int]) -> dict[int, Any]:
        """pandas reads plain numbers itself. It reads few distinct words fastest as categories."""
        return {
            i: "category" if 0 < 2 * len(sample) < self._n_sampled else str
            for i, sample in enumerate(self._samples)
            if i in as_text or not cells.are_plain(sample, self._form.decimal)
        }

    def _parse(self, **options: Any) -> Iterator[Frame]:
        form = self._form
        options |= {"sep": form.delimiter, "decimal": form.decimal or ".", "skipinitialspace": True}
        options |= {"na_values": form.blanks, "keep_default_na": False}
        with self._open() as text:
            for _ in range(self._lines_above):
                text.readline()
            try:
                found = pd.read_csv(text, header=None, names=range(len(self.names)), **options)
                yield from found if "chunksize" in options else [found]
            except pd.errors.ParserError as error:
                raise ValueError(self._fault(str(error))) from None

    def _fault(self, message: str) -> str:
        if match := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", message):
            expected, line, found = map(int, match.groups())
            return layout.too_many_cells(line + self._lines_above, found, expected)
        if match := re.search(r"inside string starting at row (\d+)", message):
            return f"a quote on line {int(match[1]) + self._lines_above + 1} is never closed"
        return message

    def _open(self) -> IO[str]:
        encoding = self._form.encoding
        return io.TextIOWrapper(self._content(), "utf-8-sig" if encoding == "utf-8" else encoding)


class Parquet:
    typed = True
    """Its text is text, even if that is all digits."""

    def __init__(self, content: source.Opener, form: Form) -> None:
        self._content, form.header = content, True
        with content() as file:
            stored = pq.read_schema(file).names
        layout.check_width(len(stored))
        self.names = ["" if name.startswith("__index_level_") else tidy(name) for name in stored]
        self.empty = [False] * len(stored)

    def __str__(self) -> str:
        return "Parquet"

    def whole(self, as_text: Collection[int]) -> Frame:
        with self._content() as file:
            return _frame(pq.ParquetFile(file).read(), 0)

    def chunks(self, as_text: Collection[int], rows: int) -> Iterator[Frame]:
        with self._content() as file:
            start = 0
            for batch in pq.ParquetFile(file).iter_batches(rows):
                yield _frame(batch, start)
                start += len(batch)


def _frame(table: Any, start: int) -> Frame:
    frame = pd.DataFrame({i: _series(column) for i, column in enumerate(table.columns)})
    return frame.set_axis(pd.RangeIndex(start, start + len(frame)))


def _series(column: Any) -> cells.Series:
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    elif pa.types.is_duration(column.type):
        return column.to_pandas().dt.total_seconds()
    elif pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp(column.type.unit))  # In UTC, as text dates are.
    series = column.to_pandas(date_as_object=False)
    return series.astype(str) if series.dtype == "object" else series
