"""Every way in which the text of one cell can be read as a number, a date or a time of day.

Patterns kept as text suit both Python's `re` and Arrow's RE2.
"""

# ruff: noqa: RUF001

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import TypeAlias

Readings: TypeAlias = tuple[str, dict[str, float]]
"""The name of a cell's spelling, and the cell's value by each way of reading that fits it."""

SPACES = " \t\r\n\0\xa0\u200b\u202f\u3000"
BLANKS = "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"
"""Missing values, as programs write them."""
CODE = r"0[0-9]+|[-+]?[0-9]{16,}(?:\.0)?"
"""Digits that a number would not keep."""
GAP = r"(?i:[-–—.?]*|n\.?/?a\.?|<na>|na[nt]|none|null|missing|unknown|#[a-z/0]+[!?]?)"
"""A missing number or date, as people type one and formulas fail. Elsewhere it is a category."""
CURRENCY = (
    r"(?:US|AU|CA|NZ|HK|MX|NT|[ACRS])?\$|[€£¥₹₩₽₺₪₫₱฿]|kr\.?|zł|Kč|Rs\.?|USD|EUR|GBP|JPY|CNY|CHF"
    r"|CAD|AUD|NZD|HKD|SGD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RUB|ZAR|KRW|AED|SAR|ILS|THB|IDR"
    r"|TRY|RON|UAH|MYR|TWD|VND|PKR|NGN|EGP|CLP|ARS|Rp|Ft|lei"
)
AMOUNT = (
    rf"([<>≤≥]=?)?\s*([-−+(]?)({CURRENCY})?\s*([-−+(]?)"
    r"([.,]?[0-9](?:[0-9.,'’ \xa0\u202f]*[0-9])?(?:[.,][-–—]{0,2})?(?:[eE][-+]?[0-9]+)?"
    r"|(?i:inf|infinity)|[-–—])"
    rf"(\)?)[ \xa0\u202f]*({CURRENCY}|%)?([-)]?)"
).replace(r"\u202f", "\u202f")
"""A bound, signs and units around digits, or around the dash that accountants write for 0.

A dash after the mark, as in 12,-, stands for no cents.
"""
MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
MONTH = rf"(?i:(?:{MONTHS})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?)\.?"
YEAR, NTH = "(?:19|20)[0-9]{2}", "[0-9]{1,2}(?:st|nd|rd|th)?"
DATE = (
    r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
    r"(?:([0-9]{1,4})([-/.]) ?([0-9]{1,2})[-/.] ?([0-9]{1,4})"
    rf"|({YEAR}[-/][01][0-9]|[01]?[0-9]/{YEAR}|{YEAR}[- ]{MONTH}(?:[- ][0-9]{{1,2}})?"
    rf"|{NTH}[- /]?{MONTH}[- /]?(?:[0-9]{{2}}){{1,2}}|{MONTH}(?: {NTH},?)?[- /][0-9]{{4}}))"
    r"(?:(?:T|,? +)([0-9]{1,2}:[0-9]{2}.*))?"
)
DAY = 86_400

_NUMBERS = {
    point: re.compile(
        rf"(?:[1-9][0-9]{{0,2}}(?:,[0-9]{{2}})*(?:[{group} '’][0-9]{{3}})+|[0-9]*)"
        rf"(?:[{point}][0-9]*)?(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity)"
    ).fullmatch
    for point, group in (".,", ",.")
}
_DIGITS = {p: str.maketrans(p, ".", f"{group} '’") for p, group in (".,", ",.")}
_PLAIN = {0xFEE0 + i: i for i in range(33, 127)} | str.maketrans(
    "￥￡￦\xa0\u2009\u202f\u3000", "¥£₩    "
)
"""Wide characters and thin spaces. Unicode's own normal form would make 103 of 10³."""
_SIGNS = {"": 1, "+": 1, "-": -1, "−": -1, "()": -1}
_BOUNDS = {"<": -1e-9, ">": 1e-9}
_CLOCK = re.compile(r"([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?(?i:\s?([ap])m)?")
_ZONE = re.compile(r"(.*?) ?(?:UTC|GMT|Z)?(?:([-+])([0-9]{1,2}):?([0-9]{2})?)?")
_amount, _date = re.compile(AMOUNT).fullmatch, re.compile(DATE).fullmatch
_fraction = re.compile(r"-?[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,})").fullmatch
"""The commonest number that no other mark fits."""
_iso = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ]|$)").match
is_code, is_gap = re.compile(CODE).fullmatch, re.compile(GAP).fullmatch
is_bound = re.compile("[<>≤≥]").match


def kind_of_cell(cell: str) -> str:
    """One of "gap", "number", "date" and "text"."""
    if is_gap(cell):
        return "gap"
    return "number" if number_readings(cell)[1] else "date" if date_readings(cell)[1] else "text"


@lru_cache(2**16)
def number_readings(cell: str) -> Readings:
    """A number by each decimal mark. A bound such as <0.3 is a value just inside it.

    >>> number_readings("($1,250)")
    ('decimal', {'.': -1250.0, ',': -1.25})
    """
    if _fraction(cell):
        return "decimal", {".": float(cell)}
    if not (match := _amount(cell if cell.isascii() else cell.translate(_PLAIN))):
        return "decimal", {}
    bound, before, prefix, opening, digits, closing, suffix, after = match.groups()
    if not (sign := _SIGNS.get(before + opening + closing + after)):
        return "decimal", {}
    if digits in "-–—":
        return "decimal", dict.fromkeys(".,", 0.0) if prefix or suffix else {}
    readings, digits = {}, digits.rstrip("-–—")
    for mark, fits in _NUMBERS.items():
        if fits(digits):
            with suppress(ValueError):
                value = sign * float(digits.translate(_DIGITS[mark])) / (1, 100)[suffix == "%"]
                shift = _BOUNDS[bound] * (abs(value) or 1) if bound in _BOUNDS else 0
                readings[mark] = value + shift
    return "decimal", readings


def date_readings(cell: str) -> Readings:
    """Seconds since 1970 in UTC, by whether the "day", "month" or "year" comes first.

    The value is NaN if the century or the time of day is not plain.

    >>> date_readings("2/1/1970 0:01")
    ('n/n/yyyy', {'day': 86460.0, 'month': 2678460.0})
    """
    if _iso(cell):
        with suppress(ValueError):
            moment = datetime.fromisoformat(cell)
            return "", {"year": moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()}
    if not (match := _date(cell)):
        return "", {}
    *numeric, named, clock = match.groups()
    spelling, days = ("", _named_day(named)) if named else _numeric_day(*numeric)
    seconds = _zoned(clock) if clock else 0.0
    return spelling, {order: day * DAY + seconds for order, day in days.items()}


def time_readings(cell: str) -> Readings:
    """Seconds since midnight."""
    if not (match := _CLOCK.fullmatch(cell)) or int(match[1]) > (12 if match[4] else 23):
        return "", {}
    hour = int(match[1]) % 12 + 12 * (match[4] in "pP") if match[4] else int(match[1])
    return "", {"hour": 3600 * hour + 60 * int(match[2]) + float(match[3] or 0)}


def _zoned(clock: str) -> float:
    """Seconds since midnight in UTC. A name such as CST stands for several zones, so gives NaN."""
    time, sign, hours, minutes = _ZONE.fullmatch(clock).groups()  # type: ignore[union-attr]
    offset = _SIGNS[sign] * (3600 * int(hours) + 60 * int(minutes or 0)) if sign else 0
    return time_readings(time)[1].get("hour", math.nan) - offset


@lru_cache(2**16)
def _numeric_day(a: str, separator: str, b: str, c: str) -> tuple[str, dict[str, float]]:
    if len(a) == 4:
        return "", {"year": day} if (day := _day(a, b, c)) is not None else {}
    if len(c) not in (2, 4) or (separator != "/" and len(c) == 2 and len(a + b) < 4):
        return "", {}  # A version, such as 1.2.10.
    days = {"day": _day(c, b, a), "month": _day(c, a, b)}
    if len(a + b + c) == 6 and len(c) == 2 and a not in ("30", "31"):
        days["year"] = _day(a, b, c)
    spelling = separator.join(["n", "n", "y" * len(c)])
    return spelling, {order: day for order, day in days.items() if day is not None}


@lru_cache(2**16)
def _named_day(text: str) -> dict[str, float]:
    """A date with a month's name, or a month alone, whose first day it gives."""
    numbers = re.findall("[0-9]+", text)
    year = numbers.pop(0 if len(numbers[0]) == 4 else -1)
    name = re.search(MONTHS, text.lower())
    month = MONTHS.split("|").index(name[0]) + 1 if name else numbers.pop()
    return {} if (day := _day(year, month, *numbers)) is None else {"year": day}


def _day(year: str, month: str | int, day: str | int = 1) -> float | None:
    """Days since 1970. Excel and POSIX disagree on the century of 30 to 68, so those give NaN."""
    full = int(year) + (0 if len(year) == 4 else 2000 if int(year) < 69 else 1900)
    try:
        days = (date(full, int(month), int(day)) - date(1970, 1, 1)).days
    except ValueError:
        return None
    return math.nan if len(year) == 2 and 30 <= int(year) < 69 else days
