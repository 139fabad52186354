"""How numbers, dates and booleans are written, and what a few cells show of their column."""

# ruff: noqa: RUF001

import re
from collections.abc import Iterable

from xpmlp.io.missing import NO_NUMBER

SPACES = " \t\r\n\0\xa0\u200b\u202f\u3000"
CODE = r"0[0-9]+|[0-9]{16,}"
"""Digits that a number would not keep."""
DATE = (
    r"(?:[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}|[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{4}"
    r"|[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}|[0-9]{2}[-.][0-9]{2}[-.][0-9]{2}"
    r"|[0-9]{1,2}[- ][A-Za-z]{3,9}[- ][0-9]{2,4}|[A-Za-z]{3,9} [0-9]{1,2},? [0-9]{4})"
    r"(?:[T ][0-9]{1,2}:[0-9]{2}.*)?"
)
DECORATIONS = {
    r" ?[$€£¥₹%] ?": "",
    r"^\((.+)\)$": r"-\1",
    r"^([^-]+)-$": r"-\1",
    "−": "-",
}
BOOLEANS = {
    spell(word): word for word in ("True", "False") for spell in (str, str.lower, str.upper)
}


def _number(point: str, group: str) -> str:
    whole = rf"[1-9][0-9]{{0,2}}(?:[{group} '’][0-9]{{3}})+|[0-9]+"
    digits = rf"(?:{whole})(?:[{point}][0-9]*)?|[{point}][0-9]+"
    return rf"[-+]?(?:(?:{digits})(?:[eE][-+]?[0-9]+)?|[iI]nf(?:inity)?)"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
"""By decimal mark."""
_VALUE = re.compile(rf"[$€£¥₹(−]*(?:{NUMBER['.']}|{NUMBER[',']}) ?[$€£¥₹%)]?|{DATE}")


def is_value(cell: str) -> bool:
    """Whether it is a number or a date."""
    return bool(_VALUE.fullmatch(cell))


def is_no_number(cell: str) -> bool:
    return bool(re.fullmatch(NO_NUMBER, cell))


def decimal_mark(columns: Iterable[set[str]]) -> str | None:
    """The one that some columns need, if none needs the other."""
    patterns = {mark: re.compile(pattern).fullmatch for mark, pattern in NUMBER.items()}
    fits = ([mark for mark, fit in patterns.items() if all(map(fit, cells))] for cells in columns)
    needed = {marks[0] for marks in fits if len(marks) == 1}
    return needed.pop() if len(needed) == 1 else None


def are_plain(cells: set[str], decimal: str | None) -> bool:
    """Whether they are numbers that pandas reads rightly by itself."""
    fraction = rf"(?:[{decimal}][0-9]*)?(?:[eE][-+]?[0-9]+)?" if decimal else ""
    plain = re.compile(rf"(?!(?:{CODE})$)[-+]?[0-9]*{fraction}")
    return bool(cells) and all(map(plain.fullmatch, cells))


def has_words(cells: set[str]) -> bool:
    """Whether some of them are surely no numbers to pandas."""
    return any(
        re.search(r"(?i)[^-+0-9.,einfaty ]|[0-9][-+][0-9]", cell)
        for cell in cells - BOOLEANS.keys()
    )
