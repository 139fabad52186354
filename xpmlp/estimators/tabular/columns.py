"""How each column of a table is read: as numbers, levels, dates or times, or not at all."""

import re
import unicodedata
import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from xpmlp.arrays import Array
from xpmlp.estimators.tabular.parsing import factorized, stored_kind, stored_values
from xpmlp.forks import cached_property
from xpmlp.io.cells import FEWEST_AMOUNTS, READERS, Style, Unclear, read_cells
from xpmlp.io.spelling import BLANKS, DAY, is_bound, is_code, is_gap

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
AN_IDENTIFIER = "an identifier"


@dataclass(frozen=True)
class Column:
    """How one column is read. `str` of it says so in a line."""

    name: str
    kind: str
    """"number", "category", "boolean", "date", "time" or "ignored"."""
    note: str = ""
    levels: list[str | None] = field(default_factory=list, repr=False)
    """The levels met more than once, commonest first. None stands for missing.

    Of a number, date or time: the words that stood for a missing one.
    """
    style: Style = field(default_factory=dict, repr=False)
    """How its text was read in training, as in {"decimal": ","}."""
    seen: dict[str, float] = field(default_factory=dict, repr=False)
    """Training's counts of "rows", "missing" and "unseen", and its "low" and "high" value."""

    @property
    def has_levels(self) -> bool:
        return self.kind in ("category", "boolean")

    def __str__(self) -> str:
        return f"{self.name}: {self.kind}" + (f" ({self.note})" if self.note else "")

    def read(self, series: Any) -> list[Array]:
        """The column's variables, in float64, with NaN for what is missing or was never met."""
        if self.kind == "ignored":
            return []
        if self.has_levels:
            codes, texts = factorized(series)
            levels = map(self._truth, texts) if self.kind == "boolean" else texts
            return [np.array([*map(self._place, levels), self._place(None)], float)[codes]]
        values = self.parse(series)[0]
        return _calendar(values) if self.kind == "date" else [values]

    def parse(self, series: Any) -> tuple[Array, Style]:
        """The values of a number, date or time, and the style of those that are text."""
        stored = "number" if series.dtype.kind == "b" else stored_kind(series)
        values, style = (stored_values(series), {}) if stored == self.kind else self._text(series)
        if (infinite := np.isinf(values)).any():
            raise ValueError(
                f"The column {self.name!r} holds an infinity, first in row {infinite.argmax()}. "
                "Replace it with a number, or with NaN for a missing value."
            )
        return values, style

    def surprises(self, series: Any, values: Array) -> dict[str, Array]:
        """Which rows are "missing", "unseen" or "out of range". `values` is the first variable."""
        unknown, seen = np.isnan(values), self.expected
        if not self.has_levels:
            if not seen:
                return {}
            # Dates to predict usually follow those of training.
            high = seen["high"] + (seen["high"] - seen["low"] if self.kind == "date" else 0)
            return {"missing": unknown, "out of range": (values < seen["low"]) | (values > high)}
        missing = pd.isna(series.array) if unknown.any() or None in self._places else unknown
        found = {"missing": missing, "unseen": unknown & ~missing}
        return {what: rows for what, rows in found.items() if what in seen}

    @cached_property
    def expected(self) -> dict[str, float]:
        """`seen`. A file of format 1 lacks it, but its note may show that no level was rare."""
        n_levels = sum(level is not None for level in self.levels)
        complete = not self.seen and self.note.startswith(f"{n_levels:,} level")
        return {"rows": 100, "unseen": 0} if complete else self.seen

    def _text(self, series: Any) -> tuple[Array, Style]:
        codes, texts = factorized(series)
        texts = ["" if text in self.levels else text for text in texts]
        try:
            values, style = read_cells(texts, self.kind, {"decimal": "."}, self.style)
        except Unclear as fault:
            raise ValueError(
                f"The column {self.name!r} holds {fault.cell!r}, {fault.cause}. Convert it with "
                'pandas.to_datetime or to_numeric, or with astype("category") for levels.'
            ) from None
        if stray := next(
            (texts[i] for i in np.flatnonzero(np.isnan(values)) if not is_gap(texts[i])), ""
        ):
            raise self._stray(stray)
        return np.append(values, np.nan)[codes], style

    def _place(self, level: str | None) -> float:
        if level in self._places or level is None:
            return self._places.get(level, np.nan)
        return self._loose_places.get(_loosely(level), np.nan)

    def _truth(self, text: str) -> str | None:
        if (word := text.lower()) not in TRUTHS and not is_gap(word):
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

    @cached_property
    def _loose_places(self) -> dict[str, int]:
        """The place of each level that no other is like, under its key from `_loosely`."""
        keys = {level: _loosely(level) for level in self._places if level and self.expected}
        counts = Counter(keys.values())
        return {key: self._places[level] for level, key in keys.items() if counts[key] == 1}


def learn_column(name: str, series: Any, times: Array) -> Column:
    """`times` says how often each row counts as met."""
    if series.dtype.kind == "c":
        raise ValueError(f"The column {name!r} holds complex numbers. Split it into real ones.")
    if series.isna().all():
        return Column(name, "ignored", "empty")
    column = _bare(name, series)
    if column.has_levels:
        return _category(name, series, times)
    values, style = column.parse(series)
    known = values[~np.isnan(values)]
    if not len(known) or (len(known) == len(values) and known.min() == known.max()):
        return Column(name, "ignored", "constant" if len(known) else "empty")
    if IDENTIFIER.search(name) and _all_differ(known):
        return Column(name, "ignored", AN_IDENTIFIER)
    seen = {"rows": len(values), "missing": len(values) - len(known)}
    such_as = f", such as {column.levels[0]!r}" if column.levels else ""
    ends = {"low": float(known.min()), "high": float(known.max())}
    return replace(column, note=_missing(seen["missing"]) + such_as, style=style, seen=seen | ends)


def warn_of_ignored(columns: list[Column]) -> None:
    lost = [
        f"{c.name!r} ({c.note})" for c in columns if c.kind == "ignored" and c.note != AN_IDENTIFIER
    ]
    if lost:
        more = f" and {len(lost) - 5:,} more" * (len(lost) > 5)
        warnings.warn(
            f"Nothing can be learnt from {', '.join(lost[:5])}{more}. Convert what should be "
            "numbers or dates, and leave out the rest.",
            stacklevel=3,
        )


def _bare(name: str, series: Any) -> Column:
    """A `Column` of the kind that suits `series`, with nothing counted yet."""
    if isinstance(series.dtype, pd.CategoricalDtype) or series.dtype.kind == "b":
        return Column(name, "category")
    if stored := stored_kind(series):
        return Column(name, stored)
    distinct = factorized(series)[1]
    texts = [text for text in distinct if not is_gap(text)]
    n_exact = len(texts) - sum(map(bool, map(is_bound, texts)))
    if not texts or any(map(is_code, texts)) or n_exact < min(len(texts), FEWEST_AMOUNTS):
        return Column(name, "category")
    for kind, read in READERS.items():
        words = list(islice((text for text in texts if not read(text)[1]), MOST_GAP_WORDS + 1))
        # As levels, values that seldom repeat would be lost. Beside 2, 3 and 4, "more" is a level.
        varied = len(texts) - len(words) > max(len(series) / 2, 10)
        if (varied and len(words) <= MOST_GAP_WORDS) or not (words or kind == "time"):
            words += [text for text in distinct if is_gap(text) and text not in ("", *BLANKS)]
            return Column(name, kind, levels=[*sorted(words)])
    return Column(name, "category")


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
        why = (
            AN_IDENTIFIER
            if IDENTIFIER.search(name)
            else "no value is repeated, as in an identifier"
        )
        return Column(name, "ignored", why)
    levels, n_missing = met.keys() - {None}, int((codes < 0).sum())
    # A level that was met once would be new if its row had been held out.
    unseen = int((np.bincount(codes + 1)[1:] == 1).sum()) + sum(
        map(met.__getitem__, repeated[MOST_LEVELS:])
    )
    seen = {"rows": len(codes), "missing": n_missing, "unseen": unseen}
    if levels <= {"True", "False"}:
        return Column(name, "boolean", _missing(n_missing), repeated, seen=seen)
    size = f"{len(levels):,} level{'s' * (len(levels) > 1)}"
    note = ", ".join(filter(None, [size, _missing(n_missing)]))
    return Column(name, "category", note, _marked(repeated[:MOST_LEVELS], series.dtype), seen=seen)


def _loosely(level: str) -> str:
    """A level without what other programs change: case, spacing, and a whole number's zeros."""
    words = unicodedata.normalize("NFC", level).casefold().split()
    return re.sub(r"^0*([0-9]+)(\.0+)?$", r"\1", " ".join(words))


def _marked(levels: list[str | None], dtype: Any) -> list[str | None]:
    """Fractions that were float32 say so, since they may come back as float64."""
    dtype = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
    if dtype.kind != "f" or dtype.itemsize != 4:
        return levels
    return [f"float32({np.float32(x)!s})" if x and float(x) % 1 > 0 else x for x in levels]


def _spellings(level: str | None) -> list[str | None]:
    """The texts that stand for a level: float32(0.1) may come as 0.1 or as 0.10000000149…."""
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
