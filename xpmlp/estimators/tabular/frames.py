"""A pandas or Polars frame, or an array, as named columns."""

import reprlib
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array, column_or_1d

from xpmlp.arrays import Array
from xpmlp.estimators.inputs import on_host

MOST_COLUMNS = 100_000


class Table(NamedTuple):
    names: list[str]
    """The columns' names. Those of an array's columns are their positions."""
    series: list[Any]
    named: bool

    @property
    def n_rows(self) -> int:
        return len(self.series[0])


def table_of(x: Any) -> Table:
    if named := _is_polars(x, "DataFrame") or isinstance(x, pd.DataFrame):
        names = [str(name) for name in x.columns]
    elif hasattr(type(x), "columns") or type(x) is dict:
        # As an array it would lose its names, and its columns would be matched by position.
        raise TypeError(
            f"X is a {type(x).__name__}. Convert it to a pandas or Polars DataFrame, as with "
            "X.to_pandas(), X.collect() or pandas.DataFrame(X)."
        )
    else:
        # NumPy would turn the numbers of a list that also holds text into text.
        x = np.array(x, object) if isinstance(x, list | tuple) else on_host("X", x)
        x = check_array(x, dtype=None, ensure_all_finite=False, ensure_min_samples=0)
        x = pd.DataFrame(x, dtype=object if x.dtype.kind in "OSU" else x.dtype.newbyteorder("="))
        names = [str(i) for i in range(x.shape[1])]
    if not 0 < len(names) <= MOST_COLUMNS:
        raise ValueError(f"X has {len(names):,} columns. Pass from 1 to {MOST_COLUMNS:,}.")
    series = [s for _, s in x.items()] if isinstance(x, pd.DataFrame) else x.get_columns()
    return Table(names, series, named)


def series_of(values: Any) -> Any:
    """A column of a `Table`, as pandas has it. One that is never used is never converted."""
    dtype = values.dtype
    if _is_polars(values, "Series"):
        unlike_numpy = dtype.is_nested() or str(dtype).endswith("Int128")
        is_category = str(dtype).startswith(("Categorical", "Enum"))
        plain = values.to_list() if unlike_numpy else values.to_numpy()
        return pd.Series(plain, dtype="category" if is_category else None)
    if isinstance(dtype, pd.ArrowDtype) and dtype.pyarrow_dtype.num_fields:  # Lists and structs.
        return pd.Series(values.tolist(), dtype=object)
    return values.sparse.to_dense() if isinstance(dtype, pd.SparseDtype) else values


def find(table: Table, names: list[str]) -> list[Any]:
    """The columns with these names."""
    counts = Counter(table.names)
    if missing := [name for name in names if not counts[name]]:
        raise ValueError(
            f"X lacks the column{'s' * (len(missing) > 1)} {reprlib.repr(missing)[1:-1]}, which "
            f"fit was given. It has {reprlib.repr(table.names)}. Add or rename columns to match."
        )
    if repeated := [name for name in names if counts[name] > 1]:
        raise ValueError(
            f"X has several columns named {repeated[0]!r}. Rename or drop all but one."
        )
    by_name = dict(zip(table.names, table.series, strict=True))
    return [series_of(by_name[name]) for name in names]


def target_of(estimator: object, y: Any, n_rows: int) -> tuple[str, Array]:
    """What to call the target in a message, and its values, none of which is missing."""
    if y is None:
        kind = type(estimator).__name__
        raise ValueError(f"{kind} requires y to be passed, but the target y is None.")
    name = getattr(y, "name", None)
    label = "y" if name in (None, "") else f"The target {name!r}"
    return label, one_for_each_row(label, on_host("y", y), n_rows)


def one_for_each_row(label: str, y: Any, n_rows: int) -> Array:
    """A column of targets or of groups as an array, in which nothing is missing."""
    values = np.asarray(y)
    # Among text, NumPy would take NaN for a class named "nan".
    raw = np.array(y, object) if isinstance(y, list | tuple) else values
    values = column_or_1d(values, warn=True)
    if len(values) != n_rows:
        raise ValueError(f"{label} has {len(values)} rows, but X has {n_rows}. Pass one for each.")
    if (missing := pd.isna(raw).reshape(-1)).any():
        raise ValueError(
            f"{label} is missing (NaN, None or NA) in {missing.sum():,} of its rows, first in row "
            f"{missing.argmax()}. Drop those rows, or fill them in."
        )
    return values


def _is_polars(value: object, kind: str) -> bool:
    return any(
        base.__module__.startswith("polars.") and base.__name__ == kind
        for base in type(value).__mro__
    )
