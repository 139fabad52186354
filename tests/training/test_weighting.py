"""A weight for each class is a weight for each of its rows."""

import numpy as np
import pytest

from tests.helpers import assert_all_close, classifier, parameters, problem, regressor
from xpmlp import MLP, SGD

X, LABELS = problem(rows=6)[0], np.array([0, 0, 0, 1, 1, 2])
BITS = np.minimum(LABELS // 2, 1)


@pytest.mark.parametrize(
    ("outputs", "y", "class_weight", "given", "expected"),
    [
        (3, LABELS, {0: 2, 2: 0}, None, [2, 2, 2, 1, 1, 0]),
        (3, LABELS, {1: 5}, [1, 2, 3, 4, 5, 6], [1, 2, 3, 20, 25, 6]),
        (3, LABELS, "balanced", None, [2, 2, 2, 3, 3, 6]),
        (3, LABELS, "balanced", [1, 1, 2, 1, 3, 8], [1, 1, 2, 1, 3, 4]),
        (3, LABELS, "balanced", [1, 1, 2, 1, 3, 0], [1, 1, 2, 1, 3, 0]),
        (3, BITS, "balanced", None, [1, 1, 1, 1, 1, 5]),
        (3, 0.1 + 0.7 * np.eye(3)[LABELS], {1: 4}, None, [1, 1, 1, 4, 4, 1]),
        (1, BITS, "balanced", None, [1, 1, 1, 1, 1, 5]),
        (1, BITS > 0, {False: 3}, None, [3, 3, 3, 3, 3, 1]),
    ],
)
def test_class_weights_equal_the_row_weights_worked_by_hand(
    outputs, y, class_weight, given, expected, where
):
    def fitted(**weights):
        output = "softmax" if outputs > 1 else "sigmoid"
        net = MLP([5, outputs], [output], dtype="float64", seed=0, **where)
        history = net.fit(X, y, optimizer=SGD(0.5), epochs=2, **weights)
        return [history.loss, *parameters(net)]

    actual = fitted(class_weight=class_weight, sample_weight=given)
    assert_all_close(actual, fitted(sample_weight=expected), 1e-13)


def test_class_weights_leave_the_validation_loss_alone():
    options = {"optimizer": SGD(0.0), "epochs": 1, "validation_data": (X, LABELS)}
    plain, weighted = (
        classifier().fit(X, LABELS, class_weight=w, **options) for w in (None, {2: 9})
    )
    assert plain.validation_loss == weighted.validation_loss
    assert plain.loss != weighted.loss


@pytest.mark.parametrize(
    ("class_weight", "message"),
    [
        ("even", "one of: balanced"),
        ([1, 2, 3], "one of: balanced"),
        ({3: 1}, r"names \[3\]"),
        ({0: -1}, r"class_weight\[0\]=-1"),
        ({0: np.nan}, "nan"),
        ({0: 0, 1: 0, 2: 0}, "leaves every row 0"),
    ],
)
def test_bad_class_weights_are_refused(class_weight, message):
    with pytest.raises(ValueError, match=message):
        classifier().fit(X, LABELS, class_weight=class_weight)


@pytest.mark.parametrize("net", [regressor(), MLP([5, 3], ["sigmoid"])], ids=repr)
def test_class_weights_need_one_class_a_row(net):
    with pytest.raises(ValueError, match="one class a row"):
        net.fit(X, np.eye(3)[LABELS], class_weight="balanced")
