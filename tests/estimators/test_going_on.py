"""Training goes on from wherever the model is: saved, stopped, edited or interrupted."""

import copy
import pickle

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from tests.estimators.cases import (
    assert_same_weights,
    data,
    ours,
    short_fits,
    step,
    theirs,
    weights,
)
from tests.helpers import assert_close, assert_same_bits
from xpmlp.training.trainer import Trainer

pytestmark = short_fits


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"early_stopping": True},
        {"solver": "sgd", "learning_rate": "adaptive", "max_iter": 50},
        {"schedule": "cosine", "max_iter": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("pickled", [False, True])
def test_a_model_that_has_stopped_goes_on_learning(pickled, options, engine):
    x, y = data("real")
    model = ours("real", engine=engine, learning_rate_init=0.01, tol=10, n_iter_no_change=1)
    model.set_params(**options).fit(x, y)
    model = pickle.loads(pickle.dumps(model)) if pickled else model
    before = model.score(x, -y)
    for _ in range(3):
        model.partial_fit(x, -y)
    assert model.score(x, -y) > before + 0.1


@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("method", ["partial_fit", "fit"])
def test_a_changed_learning_rate_takes_effect(method, solver, engine):
    x, y = data()
    model = ours(engine=engine, solver=solver, momentum=0, batch_size=70, warm_start=True)
    start = model.fit(x, y).coefs_[0]

    def move(rate):
        changed = copy.deepcopy(model).set_params(learning_rate_init=rate, max_iter=1)
        return getattr(changed, method)(x, y).coefs_[0] - start

    assert_close(move(0.01), 10 * move(0.001), 1e-8)


def test_a_callback_can_change_the_learning_rate(engine):
    x, y = data()
    options = {"engine": engine, "shuffle": False, "max_iter": 2}
    model = ours(**options, callbacks=[lambda m: m.set_params(learning_rate_init=0.1)]).fit(x, y)
    expected = step(step(ours(**options), x, y).set_params(learning_rate_init=0.1), x, y)
    assert_same_bits(weights(model), weights(expected))


@pytest.mark.parametrize("options", [{}, {"solver": "sgd", "learning_rate": "invscaling"}], ids=str)
def test_two_warm_starts_are_one_longer_fit(options, where):
    x, y = data()
    model = ours(**where, **options, shuffle=False, warm_start=True).fit(x, y).fit(x, y)
    expected = ours(**where, **options, shuffle=False, max_iter=10).fit(x, y)
    assert_same_bits(weights(model), weights(expected))
    assert (model.n_iter_, model.loss_curve_) == (5, expected.loss_curve_)


@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_warm_start_is_not_stopped_by_the_last_fits_record(early_stopping, engine):
    x, y = data("real")
    model = ours("real", engine=engine, warm_start=True, early_stopping=early_stopping)
    model.set_params(max_iter=300, learning_rate_init=0.01, tol=0.01, n_iter_no_change=3)
    assert model.fit(x, y).n_iter_ < 300
    assert model.set_params(max_iter=8, tol=1e-6).fit(x, -y).n_iter_ == 8


def test_edited_and_assigned_weights_are_used(engine):
    x, y = data()
    model, expected = ours(engine=engine).fit(x, y), theirs().fit(x, y)
    model.predict(x)
    for each in model, expected:
        each.coefs_[0][2] = 0
        each.intercepts_[1] = np.array([1.0, 0.0, -1.0])
        each.coefs_ = [2 * w for w in each.coefs_]
    assert_close(model.predict_proba(x), expected.predict_proba(x), 1e-8)
    assert_same_weights(model.partial_fit(x, y), expected.partial_fit(x, y))


@pytest.mark.parametrize(
    ("name", "arrays", "message"),
    [
        ("coefs_", [np.ones((7, 5)), np.ones((7, 3))], r"coefs_\[0\] has shape \(7, 5\)"),
        ("coefs_", [np.ones((5, 7))], "coefs_ has 1 arrays"),
        ("intercepts_", [np.ones(7), np.ones(1)], r"intercepts_\[1\] has shape \(1,\)"),
        ("intercepts_", [np.ones(7), np.full(3, np.nan)], r"intercepts_\[1\]\[0\] is nan"),
    ],
)
def test_weights_that_do_not_fit_are_an_error(name, arrays, message, engine):
    x, y = data()
    model = ours(engine=engine).fit(x, y)
    setattr(model, name, arrays)
    with pytest.raises(ValueError, match=message):
        model.predict(x)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(x, y)


@pytest.mark.parametrize(
    "change", [{"hidden_layer_sizes": 9}, {"hidden_layer_sizes": (4, 4)}, {"dtype": "float32"}]
)
def test_weights_of_a_new_form_start_the_optimizer_afresh(change, engine):
    x, y = data()
    donor = ours(engine=engine, **change).fit(x, y)
    used, new = ours(engine=engine).fit(x, y).set_params(**change), ours(engine=engine, **change)
    for model in used, new:
        model.coefs_, model.intercepts_ = donor.coefs_, donor.intercepts_
        step(model, x, y)
    assert_same_bits(weights(used), weights(new))
    assert used.n_layers_ == donor.n_layers_


def test_weights_assigned_before_any_fit_are_where_a_warm_start_begins(engine):
    x, y = data()
    donor = ours(engine=engine, random_state=1).fit(x, y)
    model = ours(engine=engine, warm_start=True, learning_rate_init=1e-12)
    model.coefs_ = donor.coefs_
    with pytest.raises(ValueError, match="Assign both"):
        model.fit(x, y)
    model.intercepts_ = donor.intercepts_
    with pytest.raises(NotFittedError):
        model.predict(x)
    assert_same_weights(model.fit(x, y), donor)


def test_ctrl_c_keeps_and_records_the_epochs_that_ran(engine, monkeypatch):
    expected, train = ours(engine=engine, max_iter=2).fit(*data()), Trainer.training

    def interrupted(trainer, epochs):
        yield from train(trainer, 2)
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "training", interrupted)
    with pytest.warns(UserWarning, match="interrupted by user"):
        model = ours(engine=engine).fit(*data())
    assert_same_bits(weights(model), weights(expected))
    assert (model.n_iter_, model.loss_curve_) == (2, expected.loss_curve_)
