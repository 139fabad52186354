"""Prediction and validation go through the data in batches."""

import numpy as np
import pytest

from tests.helpers import assert_close, classifier, problem, with_biases
from xpmlp import SGD
from xpmlp.training import predict


@pytest.mark.parametrize("rows", [1, 32, 33, 100])
def test_batches_join_up_into_the_whole(rows, where, monkeypatch):
    monkeypatch.setattr(predict, "MOST_ROWS", 32)
    (x, y), net = problem(rows=rows), with_biases(classifier(**where))
    whole = net.backprop(x, y)

    history = net.fit(*problem(), optimizer=SGD(0.0), epochs=1, validation_data=(x, y))

    assert_close(net.predict(x), whole.a[-1], 1e-5)
    assert_close(history.validation_loss, [whole.loss], 1e-5)


def test_no_rows_give_no_predictions(where):
    net, x = classifier(**where), np.empty((0, 5))
    assert (net.predict(x).shape, net.classify(x).shape) == ((0, 3), (0,))
