"""Groups, class weights, thresholds, importances and intervals mean what they say."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.inspection import permutation_importance

from tests.tabular.cases import bands, classifier, houses, regressor
from xpmlp.estimators.tabular.folds import in_folds
from xpmlp.estimators.tabular.intervals import Errors

X, PRICE = houses()


def coverage(ends, y):
    return np.mean((ends[:, 0] <= y) & (y <= ends[:, 1]))


def patients(n, seed):
    """Ten visits each. A patient's score is noise, but their name and height tell who they are."""
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(n), 10)
    x = pd.DataFrame({"name": [f"p{seed}-{i}" for i in who], "height": rng.normal(size=n)[who]})
    return x, rng.normal(size=n)[who] + rng.normal(0, 0.1, 10 * n)


@pytest.fixture(scope="module")
def rare():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 2))
    return x, np.where(x[:, 0] + rng.logistic(size=2000) > 3, "fraud", "ok")


@given(st.lists(st.integers(0, 12), min_size=30, max_size=80), st.integers(1, 5))
def test_no_group_is_both_inside_and_outside_a_fold(labels, n_used):
    groups = pd.factorize(np.array([*labels, -1]))[0]
    folds = in_folds(np.zeros(len(groups)), groups, 5, n_used)
    for fold in range(len(folds)):
        inside, outside = (folds.rows[rows] for rows in (folds.inside(fold), folds.outside(fold)))
        assert sorted([*inside, *outside]) == list(range(len(groups)))
        assert 0 < len(outside) <= folds.most_outside < len(groups)
        assert not set(groups[inside]) & set(groups[outside])


@pytest.mark.filterwarnings("ignore:These rows are unlike")
def test_with_groups_intervals_hold_for_new_groups():
    (x, y), (new, new_y) = patients(120, 0), patients(300, 1)
    fits = (regressor(n_members=5).fit(x, y, groups=groups) for groups in (None, x.name))
    without, grouped = (coverage(model.predict_interval(new), new_y) for model in fits)
    assert without < 0.6
    assert grouped == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize(
    ("groups", "message"),
    [([1, 2], "2 rows, but X has 600"), (X.rooms, "groups is missing"), (X.country, "one group")],
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises(ValueError, match=message):
        regressor().fit(X, PRICE, groups=groups)


def test_class_weights_are_sample_weights(rare):
    x, y = rare
    weighted = classifier().fit(x, y, np.where(y == "fraud", 8, 1)).predict_proba(x)
    found = classifier(class_weight={"fraud": 8}).fit(x, y).predict_proba(x)
    np.testing.assert_array_equal(found, weighted)


def test_balanced_classes_are_found_about_as_often_as_each_other(rare):
    x, y = rare
    right = classifier(class_weight="balanced").fit(x, y).predict(x) == y
    assert right[y == "fraud"].mean() == pytest.approx(right[y == "ok"].mean(), abs=0.15)


def test_a_threshold_decides_one_class(rare):
    x, y = rare
    model = classifier().fit(x, y)
    is_likely = model.predict_proba(x)[:, 0] >= 0.1
    assert 0.1 < is_likely.mean() < 0.5
    for threshold in {"fraud": 0.1}, 0.9:
        found = model.set_params(threshold=threshold).predict(x)
        np.testing.assert_array_equal(found == "fraud", is_likely)


@pytest.mark.parametrize(
    "option",
    [
        {"class_weight": {"Oban": 2}},
        {"class_weight": "even"},
        {"threshold": 0.5},
        {"threshold": {"Oban": 0.5}},
        {"threshold": {"Ayr": 1}},
    ],
    ids=str,
)
def test_a_bad_option_for_classes_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        classifier(**option).fit(X[["area"]], X.town)


@pytest.mark.parametrize(
    ("model", "target", "scoring"),
    [
        (regressor(n_members=5), lambda price: price, "neg_mean_squared_error"),
        (classifier(n_members=5), bands, "neg_log_loss"),
    ],
)
def test_importances_are_scikit_learns_where_there_is_no_noise(model, target, scoring):
    found = model.fit(X, target(PRICE)).feature_importances_
    given = model, X, target(PRICE)
    rises = permutation_importance(*given, scoring=scoring, n_repeats=2, random_state=0)
    expected = rises.importances_mean.clip(0)
    np.testing.assert_allclose(found, expected / expected.sum(), atol=0.05)
    assert found.sum() == pytest.approx(1)
    assert not found[[column.kind == "ignored" for column in model.columns_]].any()


def test_a_table_of_few_distinct_rows_has_importances_but_no_intervals():
    x = X[["garden", "town"]]
    model = regressor().fit(X, PRICE).fit(x, 1.0 * (x.town == "Bath"))
    assert model.feature_importances_[1] > 0.95
    with pytest.raises(ValueError, match="30 or more rows that differ"):
        model.predict_interval(x)


def test_no_column_matters_to_a_constant():
    assert not regressor(epochs=1).fit(X, 0 * PRICE).feature_importances_.any()


def test_intervals_widen_where_errors_do():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 10, (8000, 1))
    y = x[:, 0] * rng.lognormal(0, 0.2, 8000)
    model = regressor(n_members=5).fit(x[:2000], y[:2000])
    for rows in x[:, 0] < 4, x[:, 0] > 7:
        for share in 0.5, 0.9:
            found = coverage(model.predict_interval(x[rows], share), y[rows])
            assert found == pytest.approx(share, abs=0.05)
    with pytest.raises(ValueError, match="coverage=90"):
        model.predict_interval(x, 90)


def test_intervals_from_a_few_errors_are_not_too_narrow():
    rng, zeros = np.random.default_rng(0), np.zeros(30)
    fits = (Errors.of(zeros, rng.uniform(size=30)) for _ in range(300))
    assert np.mean([np.ptp(x.interval(zeros[:1], 0.9)) for x in fits]) == pytest.approx(
        0.9, abs=0.01
    )


def test_a_positive_target_is_never_predicted_negative():
    x = np.random.default_rng(0).uniform(0, 1, (900, 2))
    x, corner = x[x.sum(axis=1) > 1], np.zeros((1, 2))
    y = x.sum(axis=1) - 0.97
    model = regressor().fit(x, y)
    assert model.predict(corner) == y.min() / 2
    assert (model.predict_interval(np.vstack([corner, x]), 0.97) > 0).all()
    assert model.fit(x, y - 0.1).predict(corner) < -0.1


def test_a_coverage_beyond_what_the_errors_can_show_is_refused():
    errors = Errors.of(np.zeros(99), np.arange(99.0))
    assert errors.interval(np.zeros(1), 0.98)[0].tolist() == pytest.approx([0, 98])
    with pytest.raises(ValueError, match=r"at most 0\.98"):
        errors.interval(np.zeros(1), 0.99)
