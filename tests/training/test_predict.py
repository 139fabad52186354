"""Prediction and validation go through the data in batches."""

import numpy as np
import pytest

from tests.helpers import (
    assert_all_close,
    assert_close,
    classifier,
    parameters,
    problem,
    with_biases,
)
from xpmlp import MLP, SGD
from xpmlp.training import limits


@pytest.mark.parametrize("rows", [1, 32, 33, 100])
def test_batches_join_up_into_the_whole(rows, where, monkeypatch):
    monkeypatch.setattr(limits, "MOST_ROWS", 32)
    (x, y), net = problem(rows=rows), with_biases(classifier(**where))
    whole = net.backprop(x, y)

    history = net.fit(*problem(), optimizer=SGD(0.0), epochs=1, validation_data=(x, y))

    assert_close(net.predict(x), whole.a[-1], 1e-5)
    assert_close(history.validation_loss, [whole.loss], 1e-5)


def test_no_rows_give_no_predictions(where):
    net, x = classifier(**where), np.empty((0, 5))
    assert (net.predict(x).shape, net.classify(x).shape) == ((0, 3), (0,))


@pytest.mark.parametrize("rows", [22, 0])
def test_hidden_activations_are_those_worked_by_hand(rows, where):
    net = MLP([5, 7, 4, 4, 3], ["tanh", "relu", "identity", "softmax"], seed=0, **where)
    x, (w0, w1, w2, _, b0, b1, b2, _) = problem()[0][:rows], parameters(with_biases(net))
    first = np.tanh(x @ w0 + b0)
    second = np.maximum(first @ w1 + b1, 0)
    assert_all_close(net.hidden_activations(x), [first, second, second @ w2 + b2], 1e-5)


def test_a_network_with_no_hidden_layer_has_no_hidden_activations(where):
    assert MLP([5, 3], **where).hidden_activations(problem()[0]) == []
