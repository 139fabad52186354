"""With the same `random_state`, in float64, a fit is scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from tests.estimators.cases import KINDS, assert_same_weights, data, ours, short_fits, step, theirs
from tests.helpers import assert_close, row_weights

pytestmark = short_fits


def fit_both(kind, engine, x=None, s=None, **options):
    dense, y = data(kind)
    x = dense if x is None else x
    model = ours(kind, engine=engine, **options).fit(x, y, s)
    expected = theirs(kind, **options).fit(x, y, s)
    assert_same_weights(model, expected)
    assert (model.n_iter_, model.t_) == (expected.n_iter_, expected.t_)
    return model, expected


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("kind", "solver"),
    [(k, s) for k in KINDS for s in ("adam", "sgd", "lbfgs") if (k, s) != ("reals", "lbfgs")],
)
def test_every_solver_matches_on_every_kind_of_target(kind, solver, weighted, engine):
    s = row_weights(70) if weighted else None
    model, expected = fit_both(kind, engine, s=s, solver=solver, alpha=0.1)
    x, y = data(kind)
    assert model.loss_ == pytest.approx(expected.loss_, rel=1e-8) or kind == "reals"
    assert model.score(x, y, s) == pytest.approx(expected.score(x, y, s))
    for method in "predict", "predict_proba", "predict_log_proba":
        assert hasattr(model, method) == hasattr(expected, method)
        if hasattr(model, method):
            actual, wanted = getattr(model, method)(x), getattr(expected, method)(x)
            assert_close(actual, wanted, 1e-8)
            assert actual.dtype == wanted.dtype


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "identity"},
        {"activation": "logistic"},
        {"activation": "tanh", "hidden_layer_sizes": [6, 4]},
        {"hidden_layer_sizes": ()},
        {"hidden_layer_sizes": np.int64(7)},
        {"shuffle": False},
        {"batch_size": "auto"},
        {"batch_size": 1},
        {"beta_1": 0.0, "beta_2": 0.0, "epsilon": 0.1},
        {"learning_rate": "invscaling"},
        {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.2},
        {"solver": "sgd", "nesterovs_momentum": False},
        {"solver": "sgd", "momentum": 0},
        {"solver": "sgd", "momentum": 1},
        {"solver": "lbfgs", "max_fun": 3},
        {"solver": "lbfgs", "tol": 0.1, "early_stopping": True},
    ],
    ids=str,
)
def test_every_setting_means_the_same(options, engine):
    fit_both("multiclass", engine, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"tol": 0.01, "n_iter_no_change": 2},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.01, "n_iter_no_change": 2},
        {"early_stopping": True, "tol": 0.01, "validation_fraction": 0.3},
        {"early_stopping": True, "tol": 0.01, "solver": "sgd", "learning_rate": "adaptive"},
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", ["binary", "multilabel", "real"])
def test_it_stops_at_the_same_epoch_and_prints_the_same(kind, options, engine, capsys):
    options = {**options, "s": row_weights(70), "max_iter": 300, "learning_rate_init": 0.01}
    model, expected = fit_both(kind, engine, **options)
    assert model.n_iter_ < 300
    for name in "loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_":
        assert getattr(model, name) == pytest.approx(getattr(expected, name))
    fit_both(kind, engine, **options, verbose=True)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) > 2 * model.n_iter_
    assert lines[: len(lines) // 2] == lines[len(lines) // 2 :]


def test_with_no_tolerance_a_tied_score_does_not_stop_it(engine):
    options = {"early_stopping": True, "tol": 0, "n_iter_no_change": 1}
    model, _ = fit_both("binary", engine, **options, learning_rate_init=1e-9)
    assert (model.n_iter_, len(set(model.validation_scores_))) == (5, 1)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("family", ["matrix", "array"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_every_sparse_format_matches(layout, family, solver, engine):
    x = np.maximum(data()[0], 0)
    matrix = getattr(sparse, f"{layout}_{family}")(x)
    model, expected = fit_both("binary", engine, matrix, solver=solver, early_stopping=True)
    assert_close(model.predict_proba(matrix), expected.predict_proba(x), 1e-8)


def test_sparse_labels_match_and_are_predicted_dense(engine):
    x, y = data("multilabel")
    y = sparse.csr_array(y.astype(int))
    model = ours("multilabel", engine=engine).fit(x, y)
    assert_same_weights(model, theirs("multilabel").fit(x, y.toarray()))
    assert isinstance(model.predict(x), np.ndarray)


@pytest.mark.parametrize("rule", ["adam", "constant", "invscaling", "adaptive"])
@pytest.mark.parametrize("kind", ["multiclass", "multilabel", "real"])
def test_partial_fit_matches_call_after_call(kind, rule, engine):
    options = {} if rule == "adam" else {"solver": "sgd", "learning_rate": rule}
    options |= {"tol": 0.5, "n_iter_no_change": 1}
    model, expected = ours(kind, engine=engine, **options), theirs(kind, **options)
    (x, y), s = data(kind), row_weights(70)
    for rows in [slice(40), slice(30, 70)] * 4:
        for each in model, expected:
            step(each, x[rows], y[rows], sample_weight=s[rows])
    assert_same_weights(model, expected)
    assert (model.n_iter_, model.t_) == (expected.n_iter_, expected.t_)
    assert model.loss_curve_ == pytest.approx(expected.loss_curve_, rel=1e-8)


@pytest.mark.parametrize("batch_size", [16, "auto"])
def test_a_generator_is_drawn_from_exactly_as_scikit_learn_would(batch_size, engine):
    x, y = data()
    options = {"batch_size": batch_size, "max_iter": 50, "tol": 0.1}
    model = ours(engine=engine, random_state=np.random.RandomState(3), **options)
    expected = theirs(random_state=np.random.RandomState(3), **options)
    for each in model, expected:
        each.fit(x, y).partial_fit(x, y)
    assert len(model.loss_curve_) < 50
    assert_same_weights(model, expected)
    assert model.random_state.uniform() == expected.random_state.uniform()


@pytest.mark.parametrize("name", ["reference", "compiled"])
@settings(max_examples=15)
@given(
    kind=st.sampled_from(KINDS),
    weighted=st.booleans(),
    options=st.fixed_dictionaries(
        {
            "hidden_layer_sizes": st.lists(st.integers(1, 20), max_size=2),
            "activation": st.sampled_from(["identity", "logistic", "tanh", "relu"]),
            "solver": st.sampled_from(["adam", "sgd"]),
            "learning_rate": st.sampled_from(["constant", "invscaling", "adaptive"]),
            "learning_rate_init": st.floats(1e-4, 3e-3),
            "alpha": st.floats(0, 1),
            "batch_size": st.integers(3, 70),
            "momentum": st.floats(0, 0.9),
            "shuffle": st.booleans(),
            "random_state": st.integers(0, 2**32 - 1),
        }
    ),
)
def test_any_mixture_of_settings_matches(name, kind, weighted, options):
    if name == "compiled":
        pytest.importorskip("llvmlite")
    fit_both(kind, name, s=row_weights(70) if weighted else None, **options)
