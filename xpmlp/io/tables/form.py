"""The choices that were made when a table was saved, and the names of its columns."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from xpmlp.io.spelling import BLANKS
from xpmlp.validation import count, flag

MOST_COLUMNS = 50_000
DELIMITERS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space"}


@dataclass
class Form:
    """`read_table` describes the fields. Reading fills in those that are None."""

    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    sheet: str | None = None
    missing: Sequence[str] | None = None

    def __post_init__(self) -> None:
        for name in "header", "day_first":
            if getattr(self, name) is not None:
                setattr(self, name, flag(name, getattr(self, name)))
        if self.skip_rows is not None:
            count("skip_rows", self.skip_rows, 0)
        if isinstance(self.missing, str):
            self.missing = [self.missing]
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal={self.decimal!r} is not valid. Pass "." or ",".')
        if self.delimiter is not None:
            self.delimiter = _delimiter(self.delimiter)
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(
                f'encoding={self.encoding!r} is unknown. Pass one such as "utf-8" or "cp1252".'
            ) from None

    @property
    def blanks(self) -> list[str]:
        """What stands for a missing value."""
        return ["", *(BLANKS if self.missing is None else self.missing)]

    @property
    def style(self) -> dict[str, str]:
        """What `decimal` and `day_first` say of each spelling, if they are set."""
        order = {None: None, True: "day", False: "month"}[self.day_first]
        dates = (f"n{x}n{x}{year}" for x in "/-." for year in ("yy", "yyyy"))
        style = {"decimal": self.decimal} | dict.fromkeys(dates, order)
        return {spelling: way for spelling, way in style.items() if way}


def tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def key(name: str) -> str:
    """What is left of a name without its letter case and stray spaces."""
    return tidy(name).casefold()


def _delimiter(given: str) -> str:
    mark = ({word: mark for mark, word in DELIMITERS.items()} | {"\\t": "\t"}).get(given, given)
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n':
        raise ValueError(f'delimiter={given!r} is not valid. Pass one character, "tab" or "space".')
    return mark
