"""From a column of text to numbers, dates or tidy text. Each distinct cell is read once."""

import re
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from xpmlp.io.missing import NO_NUMBER
from xpmlp.io.tables.form import Form
from xpmlp.io.tables.spelling import BOOLEANS, CODE, DATE, DECORATIONS, NUMBER, SPACES, is_value

Series: TypeAlias = Any

FIRST_ROWS = 1000


def kind_of(dtype: Any) -> str:
    return {"M": "date", "i": "number", "u": "number", "f": "number"}.get(dtype.kind, "text")


def read(column: Series, kind: str | None, form: Form) -> Series:
    """`column` as a "number", "date" or "text", or with None as whichever its cells are.

    "verbatim" is text that is not even tidied.
    """
    if kind == "verbatim":
        return column.astype(str)
    if (
        kind in (None, "text")
        and len(column) > FIRST_ROWS
        and _are_names(column[:FIRST_ROWS], form)
    ):
        return _without_point(_tidy(column, form))
    codes, distinct = pd.factorize(column)
    text = _tidy(distinct := pd.Series(distinct), form)
    values = text if kind == "text" else _Cells(column, codes, text, form).read(kind)
    if kind_of(values.dtype) == "text":
        values = _without_point(values)
    if values.equals(distinct):
        return column
    return pd.Series(values.array.take(codes, allow_fill=True), column.index, name=column.name)


def _are_names(first: Series, form: Form) -> bool:
    """Words or codes that seldom repeat: finding the distinct ones would save nothing."""
    if first.dtype != "str" or 2 * first.nunique() < len(first):
        return False
    filled = first.dropna().str.strip(SPACES)
    words = 2 * sum(map(is_value, filled)) < len(filled) or filled.str.fullmatch(CODE).any()
    return bool(words) and kind_of(read(first, None, form).dtype) == "text"


def _without_point(text: Series) -> Series:
    """A missing value makes pandas write the category 3 as 3.0."""
    if not text.str.endswith(".0").any():
        return text
    return text.str.replace(r"^(-?[0-9]+)\.0$", r"\1", regex=True)


def _tidy(cells: Series, form: Form) -> Series:
    text = cells.astype(str).str.strip(SPACES)
    # Latin letters that hold their own accents, which are below U+0300, are composed already.
    if not text.str.isascii().all() and (loose := text.str.contains("[^\t-\u02ff]")).any():
        text[loose] = text[loose].astype(object).str.normalize("NFC")
    if (special := text.isin([*BOOLEANS, *form.blanks])).any():
        text[special] = text[special].map(BOOLEANS | dict.fromkeys(form.blanks))
    return text


class _Cells:
    """The distinct cells of a column. `codes` gives each row's place among them, or -1."""

    def __init__(self, column: Series, codes: Any, text: Series, form: Form) -> None:
        self._column, self._codes, self._text, self._form = column, codes, text, form

    def read(self, kind: str | None) -> Series:
        # Most columns of text show what they are at once.
        first = self._text.dropna()[:FIRST_ROWS]
        if kind is None and len(first) and not first.str.contains("[0-9]").any():
            return self._text
        filled = self._text[self._text.notna() & ~self._text.str.fullmatch(NO_NUMBER)]
        if kind is None and filled.str.fullmatch(CODE).any():
            return self._text
        for wanted, parse in ("date", self._dates), ("number", self._numbers):
            if kind in (None, wanted):
                values = parse(filled)
                if values.notna().all() and (kind or len(values) or wanted == "number"):
                    return values.reindex(self._text.index)
                if kind or self._is_mostly(values.notna()):
                    raise self._stray(filled[values.isna()], wanted, kind is None)
        self._check_no_unit(filled)
        return self._text

    def _numbers(self, filled: Series) -> Series:
        bare = filled
        if (odd := filled.str.contains("[^-+0-9.,eE]|[0-9]-$")).any():
            bare = filled.copy()
            plain = filled[odd].str.normalize("NFKC")
            for pattern, replacement in DECORATIONS.items():
                plain = plain.str.replace(pattern, replacement, regex=True)
            bare[odd] = plain
        fits = {mark: bare.str.fullmatch(pattern) for mark, pattern in NUMBER.items()}
        mark = self._mark(bare, fits)
        digits = bare.where(fits[mark]).str.replace(
            f"[ '’{'.,'.replace(mark, '')}]", "", regex=True
        )
        numbers = digits.str.replace(",", ".").astype("float64[pyarrow]").astype(float)
        return numbers.mask(filled.str.endswith("%"), numbers / 100)

    def _mark(self, bare: Series, fits: dict[str, Series]) -> str:
        point, comma = fits["."].sum(), fits[","].sum()
        if point != comma:
            return "." if point > comma else ","
        doubtful = bare[fits["."] & fits[","] & bare.str.contains("[.,]")]
        if self._form.decimal is None and len(doubtful) and self._is_mostly(fits["."], 0):
            raise ValueError(
                f"{self._where(doubtful)}, whose mark could set off decimals or thousands. "
                'Pass decimal="." or decimal=","'
            )
        return self._form.decimal or "."

    def _dates(self, filled: Series) -> Series:
        dates = filled[filled.str.fullmatch(DATE)]
        options = {"errors": "coerce", "utc": True}
        values = pd.to_datetime(dates, format="ISO8601", **options).dt.as_unit("us")
        if len(rest := dates[values.isna() & ~dates.str.match("[0-9]{4}")]):
            day_first = self._day_first(rest)
            others = pd.to_datetime(rest, format="mixed", dayfirst=day_first, **options)
            values = values.fillna(others.dt.as_unit("us"))
        return values.dt.tz_localize(None).reindex(filled.index)

    def _day_first(self, dates: Series) -> bool:
        parts = dates.str.extract("^([0-9]+)[-/.]([0-9]+)").astype(float)
        days, months = dates[parts[0].between(13, 31)], dates[parts[1].between(13, 31)]
        if len(days) and len(months):
            raise ValueError(
                f"{self._where(days)}, with the day first, but also {months.iloc[0]!r}. "
                "Write all its dates one way, or pass text=COLUMN"
            )
        if len(days) or len(months):
            self._form.day_first = bool(len(days))
        elif dates.str.match(r"[0-9]+\.").all():
            return self._form.day_first is not False
        elif self._form.day_first is None and len(either := dates[parts[0].notna()]):
            raise ValueError(
                f"{self._where(either)}, which could start with the day or the month. "
                "Pass day_first=True or day_first=False"
            )
        return bool(self._form.day_first)

    def _is_mostly(self, good: Series, least_distinct: int = 10) -> bool:
        """A few distinct numbers beside words are categories, as in 2, 3, 4 and "more"."""
        rows = np.bincount(self._codes + 1, minlength=len(self._text) + 1)[good.index + 1]
        return bool(good.sum() > least_distinct and rows[good].sum() >= 0.9 * rows.sum())

    def _check_no_unit(self, filled: Series) -> None:
        match = re.fullmatch(r"[-+]?[0-9][0-9.,]*( ?[^0-9.,]{1,6})", filled.iloc[0])
        if match and self._is_mostly(filled.str.fullmatch("[-+0-9.,]+" + re.escape(match[1]))):
            raise ValueError(
                f"{self._where(filled)}. Take {match[1].strip()!r} out of its cells if they are "
                "amounts, or pass text=COLUMN if they are categories"
            )

    def _stray(self, cells: Series, kind: str, may_be_text: bool) -> ValueError:
        return ValueError(
            f"{self._where(cells)}, which is not a {kind}. Correct it, or pass missing=VALUE if it "
            f"stands for none{', or text=COLUMN if the column holds categories' * may_be_text}"
        )

    def _where(self, cells: Series) -> str:
        row = self._column.index[np.argmax(self._codes == cells.index[0])] + 1
        return f"row {row} of column {self._column.name!r} holds {cells.iloc[0][:60]!r}"
