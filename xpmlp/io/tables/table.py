"""A table in a file: its columns by name, read all at once or a chunk at a time."""

import csv
import difflib
import gzip
import re
import warnings
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import TypeAlias

from xpmlp.arrays import Array
from xpmlp.io.atomic import FilePath
from xpmlp.io.tables import cells, source
from xpmlp.io.tables.footer import empty_rows, ends_in_sums, footer_of
from xpmlp.io.tables.form import Form, key
from xpmlp.io.tables.formats import Delimited, Frame, Parquet

Wanted: TypeAlias = Sequence[tuple[str, str | None]]
"""Names of columns, each with the kind that `cells.read` is to make it."""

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
        day_first: Whether 01/02/2024 is in February.
        encoding: Such as "utf-8" or "cp1252".
        skip_rows: The number of lines above the table.
        sheet: The name of a workbook's sheet.
        missing: What stands for a missing value, besides an empty cell. By default "?", "NA",
            "N/A", "NaN", "NULL" and the like.
        text: Columns to keep as text, by name or position.

    Raises:
        ValueError: The file is damaged, or could be read in two ways. The message says where.
    """
    form = Form(header, delimiter, decimal, day_first, encoding, skip_rows, sheet, missing)
    table = Table(path, form)
    as_text = {table.find(column) for column in ([text] if isinstance(text, str) else text)}
    frame = table.read([(name, "text" if name in as_text else None) for name in table.names])
    return frame.reset_index(drop=True)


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
        for name in "day_first", "missing":
            if getattr(form, name) is None:
                setattr(self.form, name, getattr(usual, name))
        with self._faults():
            content = source.opener(self.path)
            self._rows = (
                Parquet(content, self.form)
                if source.signature(content) == source.PARQUET
                else Delimited(content, self.form, usual, expected)
            )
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

    def read(self, wanted: Wanted) -> Frame:
        """Its index counts the rows from 0, with gaps where they were empty."""
        with self._faults():
            raw = self._rows.whole(self._as_text(wanted))
            raw, empty = self._without_footer(raw, raw)
            if empty.all():
                raise ValueError("it has no rows")
            frame = self._typed(raw[~empty] if empty.any() else raw, wanted)
        if not ends_in_sums(frame):
            return frame
        warnings.warn(f"The last row of {self.path} holds sums, and is left out.", stacklevel=3)
        return frame[:-1]

    def chunks(self, wanted: Wanted) -> Iterator[tuple[Frame, Array]]:
        """As `read`, in bounded memory, except that totals are known only by their label.

        Empty rows stay, and are True in the second array.
        """
        rows = max(100, CELLS_IN_A_CHUNK // self.width)
        with self._faults():
            chunks = self._rows.chunks(self._as_text(wanted), rows)
            first = None
            for raw, after in pairwise(chain(chunks, [None])):
                first = raw if first is None else first
                # A footer may begin in one chunk and end in the next.
                if after is None or len(footer_of(after, first)) == (~empty_rows(after)).sum():
                    raw, empty = self._without_footer(raw, first)
                else:
                    empty = empty_rows(raw)
                yield self._typed(raw, wanted), empty

    def _as_text(self, wanted: Wanted) -> set[int]:
        return {self._places[name] for name, kind in wanted if kind not in (None, "number")}

    def _typed(self, raw: Frame, wanted: Wanted) -> Frame:
        for place in self._spare:
            if (row := raw[place].first_valid_index()) is not None:
                raise ValueError(f"row {row + 1} has more cells than the first rows have")
        frame = raw[[self._places[name] for name, _ in wanted]]
        frame.columns = [name for name, _ in wanted]
        for i, ((_, kind), dtype) in enumerate(zip(wanted, frame.dtypes, strict=True)):
            stored = cells.kind_of(dtype)
            if stored == "text" or kind not in (None, stored):
                kind = kind or (stored if self._rows.typed else None)
                frame.isetitem(i, cells.read(frame.iloc[:, i], kind, self.form))
        return frame

    def _without_footer(self, raw: Frame, above: Frame) -> tuple[Frame, Array]:
        """With totals and notes emptied; and which rows are empty."""
        footer = footer_of(raw, above)
        for text in footer.values():
            warnings.warn(f"The row {text[:60]!r} of {self.path} is left out.", stacklevel=4)
        if footer:
            raw = raw.drop(raw.index[list(footer)]).reindex(raw.index)
        return raw, empty_rows(raw)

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
        except csv.Error as error:
            fault = f"a cell is too long, or a quote is never closed ({error})"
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
