"""How each column of a table is read: as numbers, levels, dates or times, or not at all."""

import re
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from xpmlp.arrays import Array
from xpmlp.estimators.tabular.parsing import as_float, as_numbers, as_seconds, as_times, factorized
from xpmlp.forks import cached_property
from xpmlp.io.missing import NO_VALUE

KINDS = {"number": 1, "category": 1, "boolean": 1, "date": 4, "time": 1, "ignored": 0}
"""Each with the number of variables that it gives."""
MOST_LEVELS = 200_000
TRUTHS = dict.fromkeys(["true", "1", "1.0"], "True") | dict.fromkeys(["false", "0", "0.0"], "False")
MOST_GAP_WORDS = 5
FLOAT32 = re.compile(r"float32\((-?\d+(?:\.\d+)?(?:e[-+]\d+)?)\)")
"""A level that was learnt from a float32, as in "float32(0.1)"."""
IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|row_?(names?|number|index))$|^index$)|[a-z]I[dD]$|^Unnamed: "
)
CODE = re.compile(r"0\d+")  # A postcode, say.
DAY = 86_400


@dataclass(frozen=True)
class Column:
    """How one column is read. `str` of it says so in a line."""

    name: str
    kind: str
    """"number", "category", "boolean", "date", "time" or "ignored"."""
    note: str = ""
    levels: list[str | None] = field(default_factory=list, repr=False)
    """Those met more than once, commonest first. None stands for missing.

    Of a number: the words that stood for a missing one.
    """

    @property
    def has_levels(self) -> bool:
        return self.kind in ("category", "boolean")

    def __str__(self) -> str:
        return f"{self.name}: {self.kind}" + (f" ({self.note})" if self.note else "")

    def read(self, series: Any) -> list[Array]:
        """Its variables, in float64, with NaN for what is missing or was never met."""
        if self.kind == "ignored":
            return []
        if self.has_levels:
            codes, texts = factorized(series)
            levels = map(self._truth, texts) if self.kind == "boolean" else texts
            places = [self._places.get(level, np.nan) for level in (*levels, None)]
            return [np.array(places, float)[codes]]
        if self.kind == "number":
            values = as_numbers(series, self.levels)
        else:
            values = as_seconds(series) if self.kind == "date" else as_times(series)
        if isinstance(values, str):
            raise self._stray(values)
        if (infinite := np.isinf(values)).any():
            raise ValueError(
                f"The column {self.name!r} holds an infinity, first in row {infinite.argmax()}. "
                "Replace it with a number, or with NaN for a missing value."
            )
        return _calendar(values) if self.kind == "date" else [values]

    def _truth(self, text: str) -> str | None:
        if (word := text.lower()) not in TRUTHS and word not in NO_VALUE:
            raise self._stray(text)
        return TRUTHS.get(word)

    def _stray(self, text: str) -> ValueError:
        return ValueError(
            f"The column {self.name!r} holds {text!r}, but it held {self.kind}s in training. "
            "Correct that value, or make it missing."
        )

    @cached_property
    def _places(self) -> dict[str | None, int]:
        pairs = enumerate(self.levels)
        return {text: place for place, level in pairs for text in _spellings(level)}


def learn_column(name: str, series: Any, times: Array) -> Column:
    """`times` says how often each row counts as met."""
    if series.dtype.kind == "c":
        raise ValueError(f"The column {name!r} holds complex numbers. Split it into real ones.")
    if series.isna().all():
        return Column(name, "ignored", "empty")
    column = _bare(name, series)
    if column.has_levels:
        return _category(name, series, times)
    values = column.read(series)[0]
    known = values[~np.isnan(values)]
    if not len(known) or (len(known) == len(values) and known.min() == known.max()):
        return Column(name, "ignored", "constant" if len(known) else "empty")
    if IDENTIFIER.search(name) and _all_differ(known):
        return Column(name, "ignored", "an identifier")
    such_as = f", such as {column.levels[0]!r}" if column.levels else ""
    return replace(column, note=_missing(len(values) - len(known)) + such_as)


def _bare(name: str, series: Any) -> Column:
    """Of the right kind, with nothing counted yet."""
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype) or dtype.kind == "b":
        return Column(name, "category")
    if dtype.kind in "iufm":
        return Column(name, "number")
    if dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype):
        return Column(name, "date")
    texts = [text for text in factorized(series)[1] if text.lower() not in NO_VALUE]
    if not texts or any(map(CODE.fullmatch, texts)):
        return Column(name, "category")
    words = list(islice((text for text in texts if np.isnan(as_float(text))), MOST_GAP_WORDS + 1))
    # As levels, numbers that seldom repeat would be lost. Beside 2, 3 and 4, "more" is a level.
    most_levels = max(len(series) / 2, 10)
    if not words or (len(texts) - len(words) > most_levels and len(words) <= MOST_GAP_WORDS):
        return Column(name, "number", levels=[*sorted(words)])
    distinct = pd.Series(texts, dtype=object)
    if len(texts) > most_levels and not isinstance(as_times(distinct), str):
        return Column(name, "time")
    return Column(name, "category" if isinstance(as_seconds(distinct), str) else "date")


def _category(name: str, series: Any, times: Array) -> Column:
    codes, texts = factorized(series)
    counts = np.bincount(codes % (len(texts) + 1), times, len(texts) + 1)
    # Values that differ, such as 1 and "1", may be one level.
    met: dict[str | None, float] = {}
    for text, count in zip((*texts, None), counts.tolist(), strict=True):
        met[text] = met.get(text, 0) + count
    if sum(map(bool, met.values())) == 1:
        return Column(name, "ignored", "constant")
    repeated = sorted((t for t in met if met[t] > 1), key=lambda t: (-met[t], t is None, t))
    if not repeated:
        return Column(name, "ignored", "no value is repeated, as in an identifier")
    levels, missing = met.keys() - {None}, _missing(int((codes < 0).sum()))
    if levels <= {"True", "False"}:
        return Column(name, "boolean", missing, repeated)
    size = f"{len(levels):,} level{'s' * (len(levels) > 1)}"
    note = ", ".join(filter(None, [size, missing]))
    return Column(name, "category", note, _marked(repeated[:MOST_LEVELS], series.dtype))


def _marked(levels: list[str | None], dtype: Any) -> list[str | None]:
    """Fractions that were float32 say so, since they may come back as float64."""
    dtype = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
    if dtype.kind != "f" or dtype.itemsize != 4:
        return levels
    return [f"float32({np.float32(x)!s})" if x and float(x) % 1 > 0 else x for x in levels]


def _spellings(level: str | None) -> list[str | None]:
    """In float64, float32(0.1) is 0.1 if it is read afresh, and 0.10000000149… if converted."""
    if not (match := FLOAT32.fullmatch(level or "")):
        return [level]
    return [level, str(float(match[1])), str(float(np.float32(match[1])))]


def _missing(count: int) -> str:
    return f"{count:,} missing" if count else ""


def _all_differ(values: Array) -> bool:
    return bool((values == np.round(values)).all() and len(np.unique(values)) == len(values))


def _calendar(seconds: Array) -> list[Array]:
    """The moment itself, and its place in the year, the week and the day."""
    days = np.floor(seconds / DAY)
    return [seconds, np.floor(days % 365.2425), (days + 3) % 7, seconds % DAY]
