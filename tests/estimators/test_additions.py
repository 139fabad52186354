"""What the estimators offer beyond scikit-learn's, on every backend and engine."""

import copy

import array_api_strict
import numpy as np
import pytest
from scipy import sparse
from sklearn.utils.class_weight import compute_sample_weight

from tests.estimators.cases import (
    assert_same_weights,
    data,
    ours,
    short_fits,
    step,
    theirs,
    weights,
)
from tests.helpers import REFERENCE, assert_all_close, assert_close, relative_error
from xpmlp import EngineError, activations

pytestmark = short_fits
ADDITIONS = [
    {"hidden_layer_sizes": (7, 7), "activation": ["gelu", activations.LeakyReLU(0.2)]},
    {"dropout": 0.3},
    {"class_weight": "balanced"},
    {"label_smoothing": 0.2},
    {"weight_decay": 1.0},
    *({"schedule": name, "max_iter": 12} for name in ("cosine", "step", "warm_up", "one_cycle")),
]


@pytest.mark.parametrize("options", ADDITIONS, ids=str)
def test_each_addition_changes_the_fit_and_does_so_alike_everywhere(options, elsewhere):
    model = ours(**elsewhere, **options).fit(*data())
    assert_same_weights(model, ours(**REFERENCE, **options).fit(*data()))
    shared = {name: options[name] for name in options.keys() & {"hidden_layer_sizes", "max_iter"}}
    plain = ours(**REFERENCE, **shared).fit(*data())
    assert relative_error(model.coefs_[0], plain.coefs_[0]) > 1e-4


@pytest.mark.parametrize("holder", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_every_backend_matches_scikit_learn_and_keeps_numpy_arrays(solver, holder, where):
    x, y = data("binary")
    options = {"solver": solver, "early_stopping": True}
    model = ours(**where, **options).fit(holder(x), y)
    assert_same_weights(model, theirs(**options).fit(x, y))
    assert {type(array) for array in (*weights(model), model.predict(holder(x)))} == {np.ndarray}


def test_the_backend_and_engine_asked_for_are_the_ones_used():
    with pytest.raises(EngineError, match="array_api_strict"):
        ours(engine="compiled", backend=array_api_strict).fit(*data())


@pytest.mark.parametrize(("given", "asked"), [("float64", "float32"), ("float32", np.float64)])
def test_dtype_overrides_that_of_the_data(given, asked, where):
    x, y = data()
    model = ours(**where, dtype=asked).fit(x.astype(given), y)
    assert model.coefs_[0].dtype == model.predict_proba(x.astype(given)).dtype == asked


def test_hidden_activations_are_each_layers_output_without_dropout(where):
    x, y = data()
    model = ours(**where, hidden_layer_sizes=(7, 4), activation=["tanh", "relu"], dropout=[0.5, 0])
    w, b = model.fit(x, y).coefs_, model.intercepts_
    first = np.tanh(x @ w[0] + b[0])
    expected = [first, np.maximum(first @ w[1] + b[1], 0)]
    assert_all_close(model.hidden_activations(x), expected, 1e-12)


@pytest.mark.parametrize("class_weight", ["balanced", {"b": 4, "c": 0.5}], ids=str)
def test_class_weights_are_sample_weights_by_label(class_weight, engine):
    x, y = data()
    y = np.array(list("abc"))[y]
    model = ours(engine=engine, class_weight=class_weight).fit(x, y)
    assert_same_weights(model, theirs().fit(x, y, compute_sample_weight(class_weight, y)))


def test_balanced_is_refused_where_each_call_sees_other_rows():
    with pytest.raises(ValueError, match="Pass a dict"):
        step(ours(engine="reference", class_weight="balanced"), *data())


def test_label_smoothing_is_where_probabilities_settle(engine):
    x, y = np.eye(3), np.arange(3)
    model = ours(engine=engine, solver="lbfgs", label_smoothing=0.3, alpha=0, max_iter=200)
    assert_close(model.fit(x, y).predict_proba(x), 0.7 * x + 0.1, 1e-3)


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_weight_decay_shrinks_weights_apart_from_the_gradient(solver, engine):
    x, y = data()
    plain = ours(engine=engine, solver=solver, batch_size=70).fit(x, y)
    w, decayed = plain.coefs_[0], copy.deepcopy(plain).set_params(weight_decay=2.0)
    gap = plain.partial_fit(x, y).coefs_[0] - decayed.partial_fit(x, y).coefs_[0]
    assert_close(gap, 0.001 * 2.0 * w, 1e-8)
    assert_all_close(decayed.intercepts_, plain.intercepts_, 1e-12)


def test_a_schedule_spans_max_iter_calls_of_partial_fit_and_begins_again(engine):
    x, y = data()
    options = {"engine": engine, "schedule": "cosine", "shuffle": False}
    model = ours(**options)
    for _ in range(10):
        step(model, x, y)
    assert_same_weights(model, ours(**options, warm_start=True).fit(x, y).fit(x, y), 1e-12)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_a_callback_sees_the_model_so_far_and_can_stop_it(solver, where):
    x, y = data()
    seen = []
    callbacks = [lambda m: m.n_iter_ == 3, lambda m: seen.append(m.predict_proba(x))]
    model = ours(**where, solver=solver, callbacks=callbacks).fit(x, y)
    assert model.n_iter_ == len(seen) == 3
    assert_close(seen[1], theirs(solver=solver, max_iter=2).fit(x, y).predict_proba(x), 1e-8)


def test_a_callback_can_edit_the_weights(engine):
    seen = []

    def prune(model):
        seen.append(abs(model.coefs_[0]).max())
        model.coefs_[0][:] = 0

    assert not ours(engine=engine, callbacks=[prune]).fit(*data()).coefs_[0].any()
    assert seen[0] > 0.1 > max(seen[1:])


@pytest.mark.parametrize("options", [{"dropout": 0.1}, {"weight_decay": 1}, {"schedule": "step"}])
def test_lbfgs_refuses_what_it_cannot_use(options):
    with pytest.raises(ValueError, match=f"cannot use {next(iter(options))}"):
        ours(engine="reference", solver="lbfgs", **options).fit(*data())
