"""Text is read as in a file, levels are found in any spelling, and the rest gets a warning."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xpmlp
from tests.tabular.cases import classifier, houses, regressor
from xpmlp.estimators.tabular.columns import learn_column
from xpmlp.estimators.tabular.surprises import Surprises

X, PRICE = houses()
NEW = houses(200, seed=1)[0]


def learnt(values, name="c"):
    return learn_column(name, pd.Series(values), np.ones(len(values)))


def read(column, values):
    return column.read(pd.Series(values))[0].tolist()


def check(known, later):
    surprises = Surprises([learnt(values, name) for name, values in known.items()])
    surprises.read([later[name] for name in known])
    surprises.warn()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.56", "12"], [1234.56, 12]),
        (["12%", "0.5 %"], [0.12, 0.005]),
        (["R$ 1.200,50", "R$ -"], [1200.5, 0]),
        (["31/01/1970", "01/02/1970"], [30 * 86_400, 31 * 86_400]),
        (["1970-01", "1970-02"], [0, 31 * 86_400]),
    ],
)
def test_a_frames_text_is_read_as_a_files_is(cells, values):
    assert read(learnt(cells), cells) == values


def test_a_column_keeps_the_style_of_training_after_saving(tmp_path):
    x = pd.DataFrame({"n": ["2,5", "1,234"] * 5, "day": ["26/11/2024", "01/02/2024"] * 5})
    model = regressor(engine="reference").fit(x, ["$1,000.50", "$5"] * 5)
    model.save(tmp_path / "model")
    loaded = xpmlp.load(tmp_path / "model")
    assert loaded.predict(x[1:2]) == model.predict(x)[1] < 500
    with pytest.raises(ValueError, match="'11/26/2024', but its dates are read with the day first"):
        loaded.predict(x.assign(day="11/26/2024"))


def test_bounds_are_neither_missing_nor_alike():
    column = learnt([*map(str, np.linspace(0.3, 5, 20)), "<0.3", ">5"] * 10)
    low, least, most, high = read(column, ["<0.3", "0.3", "5", ">5"])
    assert low < least < most < high


def test_ignored_columns_get_one_warning_unless_they_are_named_as_identifiers():
    with pytest.warns(UserWarning, match="Nothing can be learnt from 'reference' ") as caught:
        regressor(epochs=1).fit(X.assign(order_id=X.reference), PRICE)
    [warning] = caught
    assert "'country' (constant), 'remarks' (empty)" in str(warning.message)
    assert "_id" not in str(warning.message)


def test_classes_that_differ_in_case_get_a_warning():
    with pytest.warns(UserWarning, match="different classes .'Yes', 'yes'."):
        classifier(engine="reference").fit([[0], [1], [2]], ["Yes", "yes", "no"])


def test_a_level_is_found_in_another_spelling_where_only_one_fits():
    column = learnt(["01067"] * 5 + ["Town House"] * 4 + ["AA"] * 3 + ["Aa"] * 2)
    np.testing.assert_array_equal(
        read(column, ["1067", "town  house", "Aa", "aa"]), [0, 1, 3, np.nan]
    )
    assert read(column, [1067.0]) == [0]


def test_a_column_of_format_1_reads_the_values_of_its_training_as_it_did():
    column = replace(learnt(["House"] * 3 + ["Flat"] * 2 + ["house"]), seen={})
    np.testing.assert_array_equal(read(column, ["House", "house"]), [0, np.nan])
    assert read(replace(learnt(["House"] * 3 + ["Flat"] * 2), seen={}), ["house"]) == [0]
    number = replace(learnt([1, 2]), levels=["<0.3", "5%"], seen={})
    np.testing.assert_array_equal(read(number, ["<0.3", "5%", "2"]), [np.nan, np.nan, 2])


def test_a_model_of_format_1_warns_of_unseen_levels():
    folder = Path(__file__).with_name("format-1")
    x = pd.DataFrame(json.loads((folder / "expected.json").read_text())["x"] * 5)
    with pytest.warns(UserWarning, match="in 'town'.*unseen"):
        xpmlp.load(folder / "regressor.safetensors").predict(x.assign(town="street 1"))


@pytest.mark.parametrize("n_rows", [1, 200])
def test_swapped_text_columns_get_one_warning(n_rows):
    x = X[["area", "town"]].assign(kind=np.where(X.garden, "house", "flat"))
    model = regressor(epochs=1).fit(x, PRICE)
    with pytest.warns(
        UserWarning,
        match=f"'town', {n_rows} of {n_rows} values are unseen, such as '(house|flat)'.*'kind'",
    ) as caught:
        model.predict(x.rename(columns={"town": "kind", "kind": "town"})[:n_rows])
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("change", "what"),
    [
        ({"area": NEW.area * 10.76}, "out of range"),
        ({"area": NEW.area / 100}, "out of range"),
        ({"sold": NEW.sold + pd.DateOffset(years=30)}, "out of range"),
        ({"area": NEW.area.mask(NEW.index % 3 == 0)}, "67 of 200 values are missing"),
        ({"rooms": np.nan}, "missing"),
        ({"town": None}, "missing"),
    ],
)
def test_other_units_and_lost_values_get_a_warning(change, what):
    with pytest.warns(UserWarning, match=f"in '{next(iter(change))}', .*{what}"):
        check(X[["area", "rooms", "town", "sold"]], NEW.assign(**change))


def test_one_row_with_a_new_level_gets_no_warning(recwarn):
    check(X[["town"]], NEW[:1].assign(town="Oban"))
    assert not recwarn


def test_the_dates_that_follow_training_get_no_warning(recwarn):
    check(X[["sold"]], NEW.assign(sold=NEW.sold + pd.DateOffset(years=2)))
    assert not recwarn


@settings(max_examples=60)
@given(st.integers(0, 999), st.sampled_from([40, 300, 3000]), st.sampled_from([1, 10, 1000]))
def test_held_out_rows_get_no_warning(seed, n_known, n_later):
    rng, n = np.random.default_rng(seed), n_known + n_later
    frame = pd.DataFrame(
        {
            "wild": rng.standard_cauchy(n),
            "gappy": np.where(rng.random(n) < 0.3, np.nan, rng.random(n)),
            "rare": [f"name {i}" for i in rng.zipf(1.2, n)],
            "town": rng.choice(["Ayr", "Bath", "Oban", None], n, p=[0.6, 0.37, 0.01, 0.02]),
        }
    )
    check(frame[:n_known], frame[n_known:])  # A warning would fail the test.
