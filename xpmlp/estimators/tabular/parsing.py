"""A pandas column as distinct texts, or as the numbers or seconds that it is stored as."""

import datetime
from typing import Any

import numpy as np
import pandas as pd

from xpmlp.arrays import Array


def factorized(series: Any) -> tuple[Array, list[str]]:
    """Each row's place among the distinct values, or -1 if it is missing; and those as text."""
    if series.dtype == object and pd.api.types.infer_dtype(series).startswith("mixed"):
        series = series.map(_text, na_action="ignore")  # Lists have no hash, and True equals 1.
    codes, distinct = pd.factorize(series)
    return codes, [_text(value) for value in distinct.tolist()]


def _text(value: Any) -> str:
    """A value as text. 3.0 gives "3", since a missing value turns integers into floats."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    return str(value.total_seconds() if isinstance(value, datetime.timedelta) else value).strip()


def stored_kind(series: Any) -> str | None:
    """The kind of a column that needs no text to be read: "number" or "date"."""
    if series.dtype.kind in "iufm":
        return "number"
    if series.dtype.kind == "M" or isinstance(series.dtype, pd.PeriodDtype):
        return "date"
    are_floats = series.dtype == object and pd.api.types.infer_dtype(series) == "floating"
    return "number" if are_floats else None


def stored_values(series: Any) -> Array:
    """The values, as floats, of a column with a `stored_kind`. Dates are UTC seconds from 1970."""
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    if series.dtype.kind == "M":
        moments = pd.to_datetime(series, utc=True).dt.tz_localize(None).to_numpy()
        return (moments.astype("datetime64[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    if series.dtype == object:
        return series.where(series.notna(), np.nan).to_numpy(float)
    series = series.dt.total_seconds() if series.dtype.kind == "m" else series
    return series.to_numpy(float, na_value=np.nan)
