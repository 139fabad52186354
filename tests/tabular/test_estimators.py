"""The estimators learn from a table as it is, and say what is wrong with one they cannot."""

import pickle

import array_api_strict
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss, r2_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import xpmlp
from tests.tabular.cases import bands, classifier, houses, regressor
from xpmlp import TabularClassifier, TabularRegressor
from xpmlp.estimators.tabular import training
from xpmlp.training.hooks import Validation

X, PRICE = houses()
NEW, NEW_PRICE = houses(200, seed=1)


@pytest.fixture(scope="module")
def model():
    return regressor().fit(X, PRICE)


@parametrize_with_checks([classifier(engine="reference"), regressor(engine="reference")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_defaults_learn_prices_and_classes():
    fitted = TabularRegressor().fit(X, PRICE)
    assert r2_score(NEW_PRICE, fitted.predict(NEW)) > 0.99
    assert fitted.history_.engine == "compiled"
    assert {column.name: column.kind for column in fitted.columns_} == {
        **dict.fromkeys(["house_id", "reference", "country", "remarks"], "ignored"),
        **{"area": "number", "rooms": "number", "sold": "date"},
        **{"town": "category", "garden": "boolean"},
    }
    labels = np.where(PRICE.median() < NEW_PRICE, "dear", "cheap")
    assert TabularClassifier().fit(X, bands(PRICE)).score(NEW, labels) > 0.95


def test_columns_are_matched_by_name(model):
    shuffled = NEW[NEW.columns[::-1]].assign(extra=np.inf).drop(columns=["house_id", "remarks"])
    for frame in shuffled, pl.DataFrame(NEW.replace({pd.NA: None}).to_dict("list")), NEW.to_numpy():
        np.testing.assert_array_equal(model.predict(frame), model.predict(NEW))


def test_polars_gives_the_same_model_as_pandas(model):
    frame = pl.DataFrame(X.replace({pd.NA: None}).to_dict("list"))
    other = regressor().fit(frame, pl.Series("price", PRICE.to_numpy()))
    np.testing.assert_array_equal(other.predict(NEW), model.predict(NEW))


def test_a_rows_answer_depends_on_that_row_alone(model):
    np.testing.assert_array_equal(model.predict(NEW[5:6]), model.predict(NEW)[5:6])
    np.testing.assert_array_equal(model.predict(pd.concat([NEW] * 9))[-200:], model.predict(NEW))
    assert model.predict(NEW[:0]).shape == (0,)


def test_new_levels_and_newly_missing_values_give_a_middling_answer(model):
    with pytest.warns(UserWarning, match="unseen, such as 'Oban'"):
        by_town = [model.predict(NEW.assign(town=town)).mean() for town in ("Ayr", "Oban", "Bath")]
    assert by_town == sorted(by_town)
    with pytest.warns(UserWarning, match="200 of 200 values are missing"):
        blank = model.predict(NEW.assign(area=None, town=np.nan, garden=pd.NA, sold=pd.NaT))
    assert abs(blank.mean() - PRICE.mean()) < PRICE.std() / 2


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X.assign(area=np.inf), PRICE, "'area' holds an infinity"),
        (X, PRICE.where(PRICE.index != 3), "'price' is missing .* first in row 3"),
        (X, PRICE * np.inf, "'price' holds infinity"),
        (X, bands(PRICE), "'band' is not real numbers.*TabularClassifier"),
        (X, PRICE[1:], "599 rows, but X has 600"),
        (X[:0], PRICE[:0], "no rows"),
        (X[[]], PRICE, "0 columns"),
        (X[["area", "area"]], PRICE, "several columns named 'area'"),
        (X.assign(area=1j), PRICE, "'area' holds complex"),
    ],
)
def test_a_bad_table_is_named_and_the_model_is_kept(model, x, y, message):
    before = model.predict(NEW)
    with pytest.raises(ValueError, match=message):
        model.fit(x, y)
    np.testing.assert_array_equal(model.predict(NEW), before)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_a_missing_class_is_refused(missing):
    with pytest.raises(ValueError, match=r"y is missing .* first in row 1"):
        classifier().fit([[0], [1], [2]], ["a", missing, "b"])


@pytest.mark.parametrize(
    "convert", [pa.table, lambda x: pl.DataFrame(x).lazy(), dict], ids=["Arrow", "lazy", "dict"]
)
def test_a_table_that_would_lose_its_names_is_refused(convert):
    with pytest.raises(TypeError, match="pandas or Polars DataFrame"):
        regressor().fit(convert({"a": [1, 2], "b": [3, 5]}), [1, 2])


def test_a_missing_column_is_named(model):
    with pytest.raises(ValueError, match="lacks the columns 'area', 'town'"):
        model.predict(NEW.drop(columns=["area", "town"]))


@pytest.mark.parametrize(
    "option",
    [
        {"epochs": 0},
        {"dropout": 1},
        {"hidden_layer_sizes": ()},
        {"n_members": 1.5},
        {"engine": "x"},
    ],
    ids=str,
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        regressor(**option).fit(X, PRICE)


def test_a_table_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(training, "memory_bytes", lambda: 1000)
    with pytest.raises(MemoryError, match="Encoding 600 rows"):
        regressor().fit(X, PRICE)


@pytest.mark.parametrize("n_rows", [1, 2, 5, 29, 30, 31])
def test_a_handful_of_rows(n_rows):
    x, price = X[:n_rows], PRICE[:n_rows]
    guesses = regressor(engine="reference").fit(x, price).predict(NEW)
    assert (np.abs(guesses - price.mean()) <= 5 * price.std(ddof=0) + 1e-6).all()
    fitted = classifier(engine="reference").fit(x, bands(price))
    np.testing.assert_allclose(fitted.predict_proba(NEW).sum(axis=1), 1)


def test_a_few_rows_met_many_times_give_their_frequencies():
    rng = np.random.default_rng(0)
    chances = {"red": 0.1, "green": 0.5, "blue": 0.8}
    colours = pd.DataFrame({"colour": rng.choice(list(chances), 20_000)})
    y = rng.random(20_000) < colours.colour.map(chances)
    fitted = TabularClassifier(n_members=1, engine="reference").fit(colours, y)
    found = fitted.predict_proba(pd.DataFrame({"colour": list(chances)}))[:, 1]
    np.testing.assert_allclose(found, list(chances.values()), atol=0.06)


def test_a_table_that_tells_nothing_gives_the_mean():
    guesses = regressor().fit(X[["country", "reference"]], PRICE).predict(NEW)
    np.testing.assert_allclose(guesses, PRICE.mean(), rtol=0.02)


def test_rare_classes_stay_possible_and_rare():
    y = bands(PRICE).copy()
    y[:3] = "castle", "hut", "hut"
    fitted = classifier(n_members=5).fit(X, y)
    assert list(fitted.classes_) == ["castle", "cheap", "dear", "hut"]
    assert 0 < fitted.predict_proba(NEW)[:, 0].mean() < 0.01


def test_noise_is_not_taken_for_signal():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(2000, 10))).assign(shop=rng.integers(300, size=2000))
    x, y = x.astype({"shop": "category"}), rng.random(2000) < 0.2
    found = classifier(n_members=5).fit(x[:1000], y[:1000]).predict_proba(x[1000:])
    assert log_loss(y[1000:], found) < 1.02 * log_loss(y[1000:], np.full(1000, 0.2))


def test_rows_without_weight_count_for_nothing(model):
    wrong = NEW.assign(area=NEW.area * 1e9, town="Oban")
    x, y, s = pd.concat([X, wrong]), pd.concat([PRICE, -NEW_PRICE]), np.repeat([7, 0], [600, 200])
    np.testing.assert_array_equal(regressor().fit(x, y, s).predict(NEW), model.predict(NEW))


@pytest.mark.parametrize("scale", [0.125, 4])
def test_only_the_ratios_of_weights_matter_in_a_handful_of_rows(scale):
    s = np.arange(12) % 2 + 1
    fits = (regressor(engine="reference").fit(X[:12], PRICE[:12], w) for w in (s, scale * s))
    np.testing.assert_array_equal(*(fitted.predict(NEW) for fitted in fits))


def test_one_row_may_have_all_the_weight():
    fitted = regressor(engine="reference").fit(X, PRICE, np.where(X.index, 1, 1e60))
    assert fitted.predict(X[:1]) == pytest.approx(PRICE[0])


def test_booleans_and_words_for_gaps_are_read_alike_after_saving(tmp_path):
    x = X.assign(area=X.area.astype(str).mask(X.index % 50 == 0, "ask"))
    fitted = regressor().fit(x, PRICE)
    fitted.save(tmp_path / "model")
    assert fitted.score(NEW, NEW_PRICE) > 0.9
    found = xpmlp.load(tmp_path / "model").predict(x.astype({"garden": int}))
    np.testing.assert_array_equal(found, fitted.predict(x))


def test_weights_shift_the_answer():
    x = np.random.default_rng(0).normal(size=(600, 2))
    y = np.arange(600) % 2
    found = classifier().fit(x, y, sample_weight=1 + 3 * y).predict_proba(x)
    assert found[:, 1].mean() == pytest.approx(0.8, abs=0.03)


def test_luck_on_a_few_held_out_rows_is_not_magnified():
    x, y = np.random.default_rng(0).normal(size=(600, 2)), np.arange(600) % 2
    for seed in range(6):
        assert (
            classifier(random_state=seed).fit(x, y, 1 + 3 * y).predict_proba(x)[:, 1].std() < 0.04
        )


def test_a_seed_gives_one_model_on_any_number_of_threads(model):
    expected = model.predict(NEW)
    for n_threads in 1, 3:
        found = regressor(n_threads=n_threads).fit(X, PRICE).predict(NEW)
        np.testing.assert_array_equal(found, expected)
    assert (regressor(random_state=1).fit(X, PRICE).predict(NEW) != expected).all()


def test_every_backend_learns_the_same(where):
    expected = regressor(epochs=2, engine="reference").fit(X, PRICE).predict(NEW)
    found = regressor(epochs=2, **where).fit(X, PRICE).predict(NEW)
    np.testing.assert_allclose(found, expected, atol=1e-3 * PRICE.std())


def test_a_pickle_holds_no_module():
    fitted = regressor(epochs=1, backend=array_api_strict, engine="reference").fit(X, PRICE)
    twin = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(twin.predict(NEW), fitted.predict(NEW))


@pytest.mark.parametrize(("calls", "is_fitted"), [(0, False), (15, True)])
def test_ctrl_c_keeps_the_best_so_far(monkeypatch, calls, is_fitted):
    score, left = Validation.after_epoch, iter(range(calls))

    def interrupted(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return score(*arguments)

    monkeypatch.setattr(Validation, "after_epoch", interrupted)
    fitted = regressor(n_members=3, n_threads=1)
    with pytest.raises(KeyboardInterrupt):
        fitted.fit(X, PRICE)
    assert fitted.__sklearn_is_fitted__() == is_fitted
    assert not is_fitted or fitted.score(NEW, NEW_PRICE) > 0.8


def test_divergence_is_reported():
    with pytest.warns(RuntimeWarning, match="diverged"), pytest.raises(xpmlp.DivergenceError):
        regressor(learning_rate=1e30).fit(X, PRICE)
