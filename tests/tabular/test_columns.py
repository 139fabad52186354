"""Each column is read as what it is, however it is stored."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xpmlp.estimators.tabular import frames
from xpmlp.estimators.tabular.columns import Column, learn_column

NAN = np.nan
DAYS = ["1970-01-02", None, "1970-01-05", "1970-01-02"]


def learnt(values, name="c"):
    series = frames.series_of(
        values if hasattr(values, "dtype") else pd.Series(values, dtype=object)
    )
    return learn_column(name, series, np.ones(len(series))), series


def first_variable(values):
    column, series = learnt(values)
    return column.kind, column.read(series)[0]


@pytest.mark.parametrize(
    "values",
    [
        pd.Series([1, NAN, 3, 1]),
        pd.Series([1, pd.NA, 3, 1], dtype="Int8"),
        pd.Series([1, None, 3, 1], dtype="Float32"),
        pd.Series([1, NAN, 3, 1], dtype="Sparse[float]"),
        pd.Series(pd.to_timedelta([1, None, 3, 1], "s")),
        pd.Series([" 1", "?", "3.0", "1e0"]),
        pl.Series([1, None, 3, 1]),
        pl.Series([1, None, 3, 1], dtype=pl.Int128),
        pl.Series([Decimal(1), None, Decimal(3), Decimal(1)]),
        *([1, missing, 3.0, 1] for missing in (None, NAN, pd.NA, pd.NaT, "", "N/A")),
        [1, pd.NA, 3, 1],
        [1.0, pd.NA, 3.0, 1.0],
        [Decimal(1), None, "3", np.int8(1)],
        [datetime.timedelta(seconds=n) if n else None for n in (1, 0, 3, 1)],
    ],
    ids=lambda values: repr(list(values)),
)
def test_numbers(values):
    kind, variable = first_variable(values)
    assert kind == "number"
    np.testing.assert_array_equal(variable, [1, NAN, 3, 1])


@pytest.mark.parametrize(
    "values",
    [
        DAYS,
        [day and datetime.date.fromisoformat(day) for day in DAYS],
        pd.Series(pd.to_datetime(DAYS)),
        pd.Series(pd.to_datetime(DAYS)).astype("datetime64[ns]"),
        pd.Series(pd.to_datetime(DAYS, utc=True).tz_convert("Asia/Tokyo")),
        pd.Series(pd.PeriodIndex(DAYS, freq="D")),
        pl.Series(DAYS).str.to_date(),
        [day and f"{day}T02:00+02:00" for day in DAYS],
    ],
)
def test_dates_give_the_moment_and_the_days_of_the_year_and_week(values):
    column, series = learnt(values)
    seconds, of_year, of_week, of_day = column.read(series)
    assert column.kind == "date"
    np.testing.assert_array_equal(seconds / 86_400, [1, NAN, 4, 1])
    np.testing.assert_array_equal(of_year, [1, NAN, 4, 1])
    np.testing.assert_array_equal(of_week, [4, NAN, 0, 4])  # A Friday, and a Monday.
    np.testing.assert_array_equal(of_day, [0, NAN, 0, 0])


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        (["b", "a", " a", "b", "a", "once"], ["a", "b"]),
        (["NA", "NA", "ZA", "ZA", None, NAN], ["NA", "ZA", None]),
        (pd.Series([[1], [1], [2], [2]], dtype=pd.ArrowDtype(pa.list_(pa.int8()))), ["[1]", "[2]"]),
        ([True, 1, True, 1.0], ["1", "True"]),
        (pd.Series([7, 7, 9, 9], dtype="category"), ["7", "9"]),
        (pl.Series(["7", "7", "9", "9"], dtype=pl.Categorical), ["7", "9"]),
        (["007", "007", "7", "7"], ["007", "7"]),
        (["1_2", "1_2", "12", "12"], ["12", "1_2"]),
        ([[1], [1], {"a": 2}, {"a": 2}], ["[1]", "{'a': 2}"]),
        ([b"x", b"x", b"y", b"y"], ["x", "y"]),
    ],
)
def test_categories(values, levels):
    column, _ = learnt(values)
    assert (column.kind, column.levels) == ("category", levels)


@pytest.mark.parametrize(
    "later", [[True, False, None], [1, 0, NAN], ["TRUE", "false", "?"], ["1.0", "0", ""]]
)
def test_a_boolean_is_the_same_however_it_is_spelt(later):
    column, _ = learnt(pd.Series([True, False] * 2))
    np.testing.assert_array_equal(column.read(pd.Series(later))[0], [1, 0, NAN])


def test_a_level_is_the_same_whatever_its_type():
    column, _ = learnt(pd.Series([7, 7, 9, 9], dtype="category"))
    for later in pd.Series([9.0, 7.0, 8.0, NAN]), pd.Series(["9", "7", "8", None]):
        np.testing.assert_array_equal(column.read(later)[0], [1, 0, NAN, NAN])


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]"])
@pytest.mark.parametrize("later", [np.float32, np.float64, lambda x: float(np.float32(x))])
def test_a_level_learnt_as_float32_is_the_same_in_float64(dtype, later):
    values = [0.1, -2.7e-6, 1234567.5, 3.0, np.inf]
    known = [x for count, x in enumerate(values) for _ in range(7 - count)]
    column, _ = learnt(pd.Series(known, dtype=dtype).astype("category"))
    found = column.read(pd.Series([later(x) for x in (*values, 0.2)]))[0]
    np.testing.assert_array_equal(found, [0, 1, 2, 3, 4, NAN])


def test_a_saved_level_that_is_not_marked_as_float32_matches_only_itself():
    column, later = Column("c", "category", "", ["0.10000000149011612"]), [np.float32(0.1), 0.1]
    np.testing.assert_array_equal(column.read(pd.Series(later, dtype=float))[0], [0, NAN])


@given(st.lists(st.times(), min_size=12, unique=True), st.sampled_from([str, lambda time: time]))
def test_times_of_day_that_seldom_repeat_are_seconds_since_midnight(times, spelling):
    kind, variable = first_variable([*map(spelling, times), None])
    seconds = [3600 * t.hour + 60 * t.minute + t.second + t.microsecond / 1e6 for t in times]
    assert kind == "time"
    np.testing.assert_allclose(variable, [*seconds, NAN], rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "values", "line"),
    [
        ("a", [None, NAN], "a: ignored (empty)"),
        ("a", [3, 3], "a: ignored (constant)"),
        ("a", ["x", "x"], "a: ignored (constant)"),
        ("a", [3, None, 3], "a: number (1 missing)"),
        ("a", ["x", "y"], "a: ignored (no value is repeated, as in an identifier)"),
        ("a", ["x", "x", "y", None], "a: category (2 levels, 1 missing)"),
        *(
            (n, [4, 2], f"{n}: ignored (an identifier)")
            for n in ("ID", "userId", "Unnamed: 0", "index")
        ),
        *((n, [4, 2], f"{n}: number") for n in ("paid", "year", "uv_index")),
        ("a", [True, True, False, None], "a: boolean (1 missing)"),
        ("a", ["x", "x", None], "a: category (1 level, 1 missing)"),
        ("a", [*range(20), "unknown", "?"], "a: number (2 missing, such as 'unknown')"),
        ("a", [2, 3, 4, "more"] * 5, "a: category (4 levels)"),
        ("a", ["9:00", "17:30"] * 20, "a: category (2 levels)"),
        ("a", [f"{hour}:30" for hour in range(24)], "a: time"),
        ("shop_id", [4, 4, 2], "shop_id: number"),
        ("price index", [4.5, 2.5], "price index: number"),
    ],
)
def test_a_column_says_how_it_is_read(name, values, line):
    assert str(learnt(values, name)[0]) == line


@pytest.mark.parametrize(
    ("known", "later", "message"),
    [
        ([1, 2], [1, "two"], "'c' holds 'two', but it held numbers"),
        ([*range(20), "ask"], ["ask", "two"], "'c' holds 'two', but it held numbers"),
        ([True, False] * 2, ["yes"], "'c' holds 'yes', but it held booleans"),
        ([1, 2], [1, np.inf], "'c' holds an infinity, first in row 1"),
        ([1, 2], ["-inf"], "'c' holds an infinity"),
        ([1, 2], [10**400], "'c' holds an infinity"),
        (DAYS, ["02/01/1970"], "'c' holds '02/01/1970', which could start with the day"),
        ([f"{h}:30" for h in range(24)], ["25:00"], "'c' holds '25:00', but it held times"),
        (DAYS, [1970], "'c' holds '1970', but it held dates"),
    ],
)
def test_a_value_of_another_kind_is_named(known, later, message):
    with pytest.raises(ValueError, match=message):
        learnt(known)[0].read(pd.Series(later, dtype=object))


@given(
    st.lists(st.none() | st.floats(allow_infinity=False), min_size=2),
    st.sampled_from([repr, float]),
)
def test_numbers_are_read_exactly_from_objects_and_from_text(values, spelling):
    column, _ = learnt([1, 2])
    series = pd.Series([x if x is None else spelling(x) for x in values], dtype=object)
    np.testing.assert_array_equal(column.read(series)[0], np.array(values, float))
