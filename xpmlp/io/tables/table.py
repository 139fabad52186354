"""A table in a file: its columns by name, read all at once or a chunk at a time."""

import difflib
import gzip
import re
import warnings
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from xpmlp.arrays import Array
from xpmlp.io.atomic import FilePath
from xpmlp.io.tables import source, summaries
from xpmlp.io.tables.columns import Wanted, kind_of, read_columns
from xpmlp.io.tables.form import Form, key
from xpmlp.io.tables.formats import Delimited, Parquet, as_stored, as_text

Frame: TypeAlias = Any

CELLS_IN_A_CHUNK = 2**20


def read_table(
    path: FilePath,
    *,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    sheet: str | None = None,
    missing: Sequence[str] | None = None,
    text: Sequence[str | int] = (),
) -> Frame:
    """A pandas DataFrame of numbers, dates and text, from CSV, TSV, Parquet or xlsx, gzipped too.

    Whatever is left as None is worked out from the file. Titles, totals, notes and empty rows
    are left out.

    Args:
        header: Whether the first row holds names. If not, they are "column 0" and so on.
        delimiter: One character, "tab" or "space".
        decimal: "." or ",", for numbers such as 1,234 that could be read either way.
        day_first: Whether 01/02/2024 is in February. By default each column decides.
        encoding: Such as "utf-8" or "cp1252".
        skip_rows: The number of lines above the table.
        sheet: The name of a workbook's sheet.
        missing: What stands for a missing value, besides an empty cell. By default "?", "NA",
            "N/A", "NaN", "NULL" and the like, except in Parquet.
        text: Columns to keep as text, by name or position.

    Raises:
        ValueError: The file is damaged, or could be read in two ways. The message says where.
    """
    form = Form(header, delimiter, decimal, day_first, encoding, skip_rows, sheet, missing)
    table = Table(path, form)
    texts = {table.find(column) for column in ([text] if isinstance(text, str) else text)}
    frame = table.read([Wanted(name, "text" if name in texts else None) for name in table.names])
    frame.index = pd.RangeIndex(len(frame))
    return frame


class Table:
    """Opening one reads only its first rows.

    Args:
        form: What is known of how it was saved.
        usual: How a file like it was saved, which decides what this one leaves open.
        expected: Names that its header, if it has one, is likely to hold.
    """

    def __init__(
        self, path: FilePath, form: Form, usual: Form | None = None, expected: Collection[str] = ()
    ) -> None:
        usual = usual or Form()
        self.path, self.form = Path(path), replace(form)
        self.form.missing = usual.missing if form.missing is None else form.missing
        with self._faults():
            content = source.opener(self.path)
            self._rows = (
                Parquet(content, self.form)
                if source.signature(content) == source.PARQUET
                else Delimited(content, self.form, usual, expected)
            )
        self._given = form.style
        given = self._rows.names
        # Delimiters at the ends of lines, or a margin in a sheet, make columns of nothing.
        used = [i for i, name in enumerate(given) if name or not self._rows.empty[i]]
        self.width = len(given)
        self._spare = range(used[-1] + 1, self.width)
        self._places = _unique(given, used if self.form.header else range(used[-1] + 1))
        self.unnamed = [name for name, i in self._places.items() if not given[i]]

    @property
    def names(self) -> list[str]:
        return list(self._places)

    def __str__(self) -> str:
        return str(self._rows)

    def rename(self, names: Sequence[str]) -> None:
        """Name the columns in order. With no header, the last ones may be empty."""
        places = [*self._places.values(), *self._spare]
        self._places = dict(zip(names, places, strict=False))
        self._spare = range(len(names), self.width)

    def match(self, names: Collection[str]) -> dict[str, str]:
        """This table's spelling of each of `names` that it has."""
        alike = defaultdict(list)
        for name in self._places.keys() - set(names):
            alike[key(name)].append(name)
        found = {name: [name] if name in self._places else alike[key(name)] for name in names}
        return {name: spellings[0] for name, spellings in found.items() if len(spellings) == 1}

    def find(self, column: str | int) -> str:
        """The name of a column, from its name or its position: 0 is the first and -1 the last."""
        names = self.names
        if isinstance(column, str) and (found := self.match([column])):
            return found[column]
        if re.fullmatch("-?[0-9]+", str(column)) and -len(names) <= int(column) < len(names):
            return names[int(column)]
        if not self.form.header:
            cure = f"It seems to have no header: pass 0 to {len(names) - 1}, or header=True."
        elif near := difflib.get_close_matches(str(column), names, 1):
            cure = f"Did you mean {near[0]!r}?"
        else:
            cure = f"Use one of: {', '.join(names[:30])}{', ...' * (len(names) > 30)}."
        raise ValueError(f"{self.path} has no column {column!r}. {cure}")

    def read(self, wanted: list[Wanted]) -> Frame:
        """The wanted columns. The index counts rows from 0, with gaps for any that are not data."""
        with self._faults():
            if not (raw := list(self._rows.blocks())):
                raise ValueError("it has no rows")
            if not len(frame := self._frame(pa.concat_tables(raw), 0, wanted, summaries.Sums())):
                raise ValueError("it has no rows")
        if not summaries.ends_in_sums(frame):
            return frame
        warnings.warn(f"The last row of {self.path} holds sums, and is left out.", stacklevel=3)
        return frame[:-1]

    def chunks(self, wanted: list[Wanted]) -> Iterator[tuple[Frame, range]]:
        """The wanted columns in chunks of bounded memory. Here a total must have a label.

        With each frame come the numbers of all its rows, even those that were left out.
        """
        size, start, sums = max(100, CELLS_IN_A_CHUNK // self.width), 0, summaries.Sums()
        with self._faults():
            for block in self._rows.blocks():
                for raw in (block.slice(i, size) for i in range(0, len(block), size)):
                    yield self._frame(raw, start, wanted, sums), range(start, start + len(raw))
                    start += len(raw)

    def _frame(self, raw: Any, start: int, wanted: list[Wanted], sums: summaries.Sums) -> Frame:
        columns = raw.columns
        for place in self._spare:
            if (filled := ~summaries.empty_rows([columns[place]])).any():
                raise ValueError(f"row {start + filled.argmax() + 1} has more cells than the first")
        kept = ~summaries.empty_rows(columns)
        sure, labels = summaries.labelled_rows(columns, kept)
        kept[self._left_out(summaries.repeated_headers(columns, self._rows.names) | sure)] = False
        chosen = [columns[self._places[want.name]] for want in wanted]
        rows = start + np.flatnonzero(kept)
        arrays = self._values(
            chosen if kept.all() else [x.filter(kept) for x in chosen], wanted, rows
        )
        frame = pd.DataFrame(dict(enumerate(arrays)), pd.Index(rows), copy=False)
        frame.columns = [want.name for want in wanted]
        totals = sums.totals(frame, {start + row: label for row, label in labels.items()})
        return frame.drop(self._left_out(totals)) if totals else frame

    def _values(self, columns: list[Any], wanted: list[Wanted], rows: Array) -> list[Any]:
        found, marks = {}, {"decimal": self.form.decimal} if self.form.decimal else {}
        for i, want in enumerate(wanted):
            want.usual, want.style = {**marks, **want.usual}, {**want.style, **self._given}
            if self._rows.typed:
                stored = as_stored(columns[i])
                want.kind = want.kind or kind_of(stored.dtype)
                if want.kind == kind_of(stored.dtype) != "text":
                    found[i] = stored.array
                else:
                    columns[i] = as_text(columns[i])
        places = [i for i in range(len(wanted)) if i not in found]
        blanks = [""] if self._rows.typed and self.form.missing is None else self.form.blanks
        arrays = read_columns(
            [columns[i] for i in places], [wanted[i] for i in places], blanks, rows
        )
        found |= dict(zip(places, arrays, strict=True))
        return [found[i] for i in range(len(wanted))]

    def _left_out(self, labels: summaries.Labels) -> list[int]:
        if labels:
            first, *others = labels.values()
            more = f", with {len(others):,} more that are not data" * bool(others)
            warnings.warn(f"The row {first[:60]!r} of {self.path} is left out{more}.", stacklevel=5)
        return list(labels)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            fault = f"not all of it is {self.form.encoding} text. Pass encoding=NAME"
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            fault = f"it is cut short or damaged ({error}). Copy it again"
        except OSError as error:
            if error.errno is not None:
                raise
            fault = f"it is damaged ({str(error).strip()}). Copy it again"
        except ValueError as error:
            fault = str(error).rstrip(".")
        else:
            return
        raise ValueError(f"{self.path} cannot be read: {fault}.")


def _unique(names: list[str], places: Sequence[int]) -> dict[str, int]:
    """The place of each name. A second "age" becomes "age (2)"."""
    found, seen = dict[str, int](), Counter[str]()
    for position, place in enumerate(places):
        name = first = names[place] or f"column {position}"
        while name in found:
            seen[first] += 1
            name = f"{first} ({seen[first] + 1})"
        found[name] = place
    return found
