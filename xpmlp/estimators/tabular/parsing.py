"""A pandas column as text, numbers or seconds. Each distinct value is read once."""

import datetime
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from xpmlp.arrays import Array
from xpmlp.io.missing import NO_VALUE

DATE = re.compile(r"\d{4}-\d\d-\d\d")
TIME = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")


def factorized(series: Any) -> tuple[Array, list[str]]:
    """Each row's place among the distinct values, or -1 if it is missing; and those as text."""
    if series.dtype == object and pd.api.types.infer_dtype(series).startswith("mixed"):
        series = series.map(_text, na_action="ignore")  # Lists have no hash, and True equals 1.
    codes, distinct = pd.factorize(series)
    return codes, [_text(value) for value in distinct.tolist()]


def _text(value: Any) -> str:
    """The same for 3 and 3.0, since a missing value turns a column of integers into floats."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    return str(value.total_seconds() if isinstance(value, datetime.timedelta) else value).strip()


def as_numbers(series: Any, gaps: list[str | None]) -> Array | str:
    """The values, or else the first that is no number and does not stand for a missing one."""
    if series.dtype.kind == "m":
        series = series.dt.total_seconds()
    if series.dtype.kind in "biuf":
        return series.to_numpy(float, na_value=np.nan)
    if series.dtype == object and pd.api.types.infer_dtype(series) == "floating":
        return series.where(series.notna(), np.nan).to_numpy(float)
    return _parsed(series, lambda texts: np.array([as_float(text) for text in texts], float), gaps)


def as_float(text: str) -> float:
    try:
        return np.nan if "_" in text else float(text)  # Python reads "1_2" as 12.
    except ValueError:
        return np.nan


def as_seconds(series: Any) -> Array | str:
    """Since 1970 in UTC, or else the first value that is no date."""

    def since_1970(dates: Any) -> Array:
        stamps = pd.Series(pd.to_datetime(dates, utc=True, format="ISO8601", errors="coerce"))
        moments = stamps.dt.tz_localize(None).to_numpy().astype("datetime64[us]")
        return (moments - np.datetime64(0, "s")) / np.timedelta64(1, "s")

    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    if series.dtype.kind == "M":
        return since_1970(series)
    return _parsed(series, lambda texts: since_1970([t if DATE.match(t) else None for t in texts]))


def as_times(series: Any) -> Array | str:
    """Seconds since midnight, or else the first value that is no time of day."""

    def seconds(text: str) -> float:
        if not (time := TIME.fullmatch(text)):
            return np.nan
        return 3600 * int(time[1]) + 60 * int(time[2]) + float(time[3] or 0)

    return _parsed(series, lambda texts: np.array([seconds(text) for text in texts], float))


def _parsed(series: Any, parse: Any, gaps: Collection[str | None] = ()) -> Array | str:
    codes, texts = factorized(series)
    values = parse(texts)
    strays = (texts[i] for i in np.flatnonzero(np.isnan(values)) if texts[i] not in gaps)
    stray = next((text for text in strays if text.lower() not in NO_VALUE), None)
    return np.append(values, np.nan)[codes] if stray is None else stray
