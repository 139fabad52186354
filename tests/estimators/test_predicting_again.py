"""A second prediction on a few rows takes a quick path, which never gives a stale answer."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from tests.estimators.cases import data, ours, outputs, short_fits
from tests.helpers import assert_close, assert_same_bits
from xpmlp.data import checks

pytestmark = short_fits


def used(kind="multiclass"):
    x, y = data(kind, rows=16)
    model = ours(kind, engine="compiled").fit(x, y)
    outputs(model, x)
    return model, x, y


@pytest.mark.parametrize("kind", ["binary", "multiclass", "real"])
def test_it_checks_no_weight_in_python_and_leaves_the_first_answer_alone(kind, monkeypatch):
    model, x, _ = used(kind)
    first = outputs(model, x)
    monkeypatch.delattr(checks, "inputs")
    outputs(model, 2 * x)
    assert_same_bits([outputs(model, x)], [first])


CHANGES = {
    "an edit": lambda model, x, y: model.coefs_[0].fill(0.1),
    "new biases": lambda model, x, y: setattr(model, "intercepts_", [np.ones(7), [1, 0, -1]]),
    "another layout": lambda model, x, y: model.coefs_.append(
        np.asfortranarray(model.coefs_.pop())
    ),
    "an epoch": lambda model, x, y: model.partial_fit(x, y),
    "another activation": lambda model, x, y: model.set_params(activation="tanh").partial_fit(x, y),
    "a refit": lambda model, x, y: model.set_params(hidden_layer_sizes=4).fit(x, y > 0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_it_follows_the_model(change):
    model, x, y = used()
    CHANGES[change](model, x, y)
    expected = copy.deepcopy(model).set_params(engine="reference").predict_proba(x)
    for _ in range(2):
        assert_close(model.predict_proba(x), expected, 1e-12)


def test_it_follows_a_change_of_engine(monkeypatch):
    model, x, _ = used()
    monkeypatch.delattr(checks, "inputs")
    with pytest.raises(AttributeError, match="inputs"):
        model.set_params(engine="reference").predict(x)


def test_it_refuses_what_a_first_call_would():
    model, x, _ = used()
    with pytest.raises(ValueError, match=r"X\[0, 0\] is nan"):
        model.predict(x * np.nan)
    model.coefs_[1][0, 0] = np.inf
    with pytest.raises(ValueError, match=r"coefs_\[1\]"):
        model.predict(x)


def test_it_minds_the_names_of_the_features():
    model, x, y = used()
    frame = pd.DataFrame(x, columns=[*"abcde"])
    model.fit(frame, y).predict(frame)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(x)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[[*"bacde"]])


def test_copies_take_no_compiled_function_with_them():
    model, x, _ = used()
    assert_same_bits([pickle.loads(pickle.dumps(model)).predict_proba(x)], [outputs(model, x)])
    with pytest.raises(NotFittedError):
        clone(model).predict(x)
