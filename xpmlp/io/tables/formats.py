"""Rows as their library gives them, in frames whose columns are numbered from 0."""

import io
import os
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from xpmlp.io.tables import cells, layout, source, spelling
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
        known = usual.encoding and not usual.encoding.startswith("utf")
        pages = [str(usual.encoding)] if known else source.WINDOWS
        form.encoding = form.encoding or source.encoding_of(content, pages)
        with self._open() as text:
            form.delimiter = form.delimiter or layout.delimiter_of(text, form.skip_rows or 0)
        with self._open() as text:
            found = layout.layout_of(text, form, expected, usual.header)
        with self._open() as text:  # Skipping spaces slows pandas, so it is done only if need be.
            self._spaced = f"{form.delimiter} " in text.read(2**16) or form.delimiter == " "
        self.names, self._lines_above = found.names, found.lines_above
        self._samples = [set(column).difference(form.blanks) for column in found.columns]
        self.empty = [not any(column) for column in found.columns]
        form.decimal = (
            form.decimal
            or spelling.decimal_mark(self._samples)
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
        # Left to find text for itself, pandas is faster than if it is told.
        told = [i for i in self._not_plain(as_text) if not spelling.has_words(self._samples[i])]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            (frame,) = self._parse(dtype=dict.fromkeys(told, str) or None)
        # Where only a stretch of a column is all numbers, pandas has made numbers of that stretch.
        if mixed := [i for i, dtype in frame.dtypes.items() if dtype == "object"]:
            (frame[mixed],) = self._parse(dtype=str, usecols=mixed)
        return frame

    def chunks(self, as_text: Collection[int], rows: int) -> Iterator[Frame]:
        dtype = dict.fromkeys(self._not_plain(as_text), str)
        return self._parse(dtype=dtype, chunksize=rows, low_memory=False)

    def _not_plain(self, as_text: Collection[int]) -> set[int]:
        """The columns that pandas must not turn into numbers."""
        plain = (spelling.are_plain(sample, self._form.decimal) for sample in self._samples)
        return {i for i, is_plain in enumerate(plain) if not is_plain}.union(as_text)

    def _parse(self, **options: Any) -> Iterator[Frame]:
        form = self._form
        options |= {"sep": form.delimiter, "decimal": form.decimal or ".", "header": None}
        options |= {"names": range(len(self.names)), "skipinitialspace": self._spaced}
        options |= {"na_values": form.blanks, "keep_default_na": False, "compression": None}
        with self._open() as text:
            for _ in range(self._lines_above):
                text.readline()
            # Given a path, pandas reads on several threads.
            rows = os.path.abspath(text.name) if self._is_simple(text) else text
            try:
                found = pd.read_csv(
                    rows, skiprows=0 if rows is text else self._lines_above, **options
                )
                with found if "chunksize" in options else nullcontext([found]) as frames:
                    yield from frames
            except pd.errors.ParserError as error:
                raise ValueError(
                    self._fault(str(error), self._lines_above * (rows is text))
                ) from None

    def _is_simple(self, text: io.TextIOWrapper) -> bool:
        """A plain UTF-8 file, in which pandas counts the lines above the rows as Python does."""
        return (
            isinstance(text.buffer, io.BufferedReader)
            and self._form.encoding in ("utf-8", "utf-8-sig")
            and self._lines_above <= 1
            and text.newlines in (None, "\n", "\r\n")
            and not self._form.skip_rows
        )

    def _fault(self, message: str, unseen_lines: int) -> str:
        if match := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", message):
            expected, line, found = map(int, match.groups())
            return layout.too_many_cells(line + unseen_lines, found, expected)
        if match := re.search(r"inside string starting at row (\d+)", message):
            return f"a quote on line {int(match[1]) + unseen_lines + 1} is never closed"
        return message

    def _open(self) -> io.TextIOWrapper:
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
