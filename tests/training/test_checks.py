"""Bad input raises before any weight changes, and the message names the argument and the value."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest

from tests.helpers import assert_same_bits, classifier, parameters, problem, regressor
from xpmlp import MLP, SGD
from xpmlp.data import ranges

X, LABELS = problem()
ONES = np.ones(22)


def spoilt(array, index, value):
    array = np.array(array, dtype=float)
    array[index] = value
    return array


def refuses(net, call, message, kind=ValueError):
    before = parameters(net)
    with pytest.raises(kind, match=re.escape(message)):
        call()
    assert_same_bits(parameters(net), before)


def cases(*rows):
    """Named for their last entry, the message."""
    return [pytest.param(*row, id=row[-1]) for row in rows]


BAD_INPUTS = cases(
    (X[0], ValueError, "x has shape (5,), but must be (rows, 5)"),
    (X[:, :, None], ValueError, "x has shape (22, 5, 1)"),
    (X[:, :4], ValueError, "x has 4 features, but this network takes 5"),
    (spoilt(X, (21, 4), math.nan), ValueError, "x[21, 4] is nan"),
    (spoilt(X, (0, 1), math.inf), ValueError, "x[0, 1] is inf"),
    (spoilt(X, (3, 0), -math.inf), ValueError, "x[3, 0] is -inf"),
    (spoilt(X, (3, 2), 1e39), ValueError, "x[3, 2] is 1e+39"),
    ([[1, 2, 3, 4, None]], ValueError, "x[0, 4] is nan"),
    ([[1, 2, 3, 4, 5], [1]], ValueError, "x is not an array of numbers"),
    ([[1, 2, 3, 4, 10**400]], ValueError, "x is not an array of numbers (int too large"),
    (np.ma.masked_less(X, 0), ValueError, "x has masked values"),
    (X * 1j, TypeError, "x has dtype complex128"),
    ([list("abcde")], TypeError, "x has dtype <U1"),
    (None, TypeError, "x has the value None"),
)


@pytest.mark.parametrize(("x", "kind", "message"), BAD_INPUTS)
def test_every_method_refuses_bad_inputs(x, kind, message, backend):
    net = classifier(backend=backend)
    refuses(net, lambda: net.fit(x, LABELS), message, kind)
    refuses(net, lambda: net.backprop(x, LABELS), message, kind)
    refuses(net, lambda: net.predict(x), message, kind)
    refuses(net, lambda: net.classify(x), message, kind)
    refuses(net, lambda: net.forward(x), message, kind)
    validated = f"validation_data's {message}"
    refuses(net, lambda: net.fit(X, LABELS, validation_data=(x, LABELS)), validated, kind)


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    cases(
        ("cross_entropy", LABELS[:21], "y has shape (21,), but there are 22 rows"),
        ("cross_entropy", LABELS[None], "y has shape (1, 22)"),
        ("cross_entropy", 1, "y has shape ()"),
        ("cross_entropy", LABELS * 0 + 3, "y[0] is 3. With 3 outputs, labels must be integers"),
        ("cross_entropy", spoilt(LABELS, 7, -1), "y[7] is -1"),
        ("cross_entropy", spoilt(LABELS, 7, 1.5), "y[7] is 1.5"),
        ("cross_entropy", spoilt(LABELS, 7, math.nan), "y[7] is nan"),
        ("cross_entropy", LABELS * 0 + 2**32, "y[0] is 4294967296"),
        ("cross_entropy", np.ones((22, 2)) / 2, "y has 2 per row, but the network has 3 outputs"),
        ("cross_entropy", np.ones((22, 3)), "y.sum(axis=1)[0] is 3.0"),
        ("cross_entropy", [[1.5, -0.5, 0]] * 22, "y[0, 0] is 1.5"),
        ("binary_cross_entropy", spoilt(np.ones((22, 3)), (4, 1), -1), "y[4, 1] is -1.0"),
        ("binary_cross_entropy", spoilt(np.ones((22, 3)), (4, 1), 2), "y[4, 1] is 2.0"),
        ("poisson", spoilt(np.ones((22, 3)), (4, 2), -1), "y[4, 2] is -1.0"),
        ("squared_error", spoilt(np.ones((22, 3)), (4, 2), math.inf), "y[4, 2] is inf"),
        ("squared_error", ONES, "y has 1 per row, but the network has 3 outputs"),
        ("squared_error", np.ones((22, 3, 1)), "y has shape (22, 3, 1)"),
    ),
)
def test_bad_targets_are_refused(loss, y, message, backend):
    net = regressor(loss=loss, backend=backend)
    refuses(net, lambda: net.fit(X, y), message)
    refuses(net, lambda: net.backprop(X, y), message)


@pytest.mark.parametrize(
    ("options", "message"),
    cases(
        ({"x": X[:0], "y": LABELS[:0]}, "x has shape (0, 5). Pass at least one row"),
        ({"epochs": -1}, "epochs=-1"),
        ({"epochs": 2.5}, "epochs=2.5"),
        ({"batch_size": 0}, "batch_size=0"),
        ({"batch_size": True}, "batch_size=True"),
        ({"shuffle": "no"}, "shuffle='no'"),
        ({"progress": "never"}, "progress='never'"),
        ({"sample_weight": ONES[:3]}, "sample_weight has shape (3,)"),
        ({"sample_weight": np.ones((22, 3))}, "sample_weight has shape (22, 3)"),
        ({"sample_weight": spoilt(ONES, 2, -1)}, "sample_weight[2] is -1.0"),
        ({"sample_weight": spoilt(ONES, 2, math.nan)}, "sample_weight[2] is nan"),
        ({"sample_weight": spoilt(ONES, 2, math.inf)}, "sample_weight[2] is inf"),
        ({"sample_weight": 0 * ONES}, "sample_weight is 0 for every row"),
        ({"validation_data": 0.1}, "validation_data=0.1"),
        ({"validation_data": (X, 5 * ONES)}, "validation_data's y[0] is 5.0"),
        ({"validation_data": (X, LABELS, -ONES)}, "validation_data's sample_weight[0] is -1.0"),
    ),
)
def test_bad_options_of_fit_are_refused(options, message, backend):
    net = classifier(backend=backend)
    refuses(net, lambda: net.fit(**{"x": X, "y": LABELS, **options}), message)


@pytest.mark.parametrize("optimizer", ["adam", SGD, 0.1])
def test_what_is_not_an_optimizer_is_refused(optimizer):
    net, message = classifier(), f"optimizer={optimizer!r} is not an optimizer"
    refuses(net, lambda: net.fit(X, LABELS, optimizer=optimizer), message, TypeError)
    refuses(net, lambda: net.update(net.backprop(X, LABELS), optimizer), message, TypeError)


def test_backprop_refuses_a_sparse_matrix_with_the_cure():
    x, net = pytest.importorskip("scipy.sparse").csr_array(X), classifier()
    refuses(net, lambda: net.backprop(x, LABELS), "Pass x.toarray()", TypeError)


def test_complex_arrays_of_the_backend_are_refused(backend):
    net = classifier(backend=backend)
    refuses(net, lambda: net.predict(backend.asarray(X * 1j)), "complex128", TypeError)


@pytest.mark.parametrize("cells", [1, 12])
def test_a_scan_in_pieces_finds_a_bad_value_in_any_row(cells, backend, monkeypatch):
    monkeypatch.setattr(ranges, "CELLS_PER_SCAN", cells)
    net = classifier(backend=backend)
    for row in range(7):
        with pytest.raises(ValueError, match=re.escape(f"x[{row}, 3] is nan")):
            net.predict(spoilt(X[:7], (row, 3), math.nan))


@pytest.mark.parametrize(
    ("name", "arrays", "message"),
    cases(
        ("weights", [np.ones((5, 7))], "weights has 1 arrays. Give it 2"),
        ("weights", [np.ones((7, 5)), np.ones((7, 3))], "weights[0] has shape (7, 5)"),
        ("weights", [np.ones((5, 7)), np.full((7, 3), math.nan)], "weights[1][0, 0] is nan"),
        ("biases", [np.ones(7), np.ones(1)], "biases[1] has shape (1,)"),
        ("biases", [np.full(7, 1e300), np.ones(3)], "biases[0][0] is 1e+300"),
    ),
)
def test_every_method_refuses_badly_edited_parameters(name, arrays, message, backend):
    net = classifier(backend=backend)
    setattr(net, name, arrays)
    for method in (net.predict, net.classify, net.forward):
        with pytest.raises(ValueError, match=re.escape(message)):
            method(X)
    for method in (net.fit, net.backprop):
        with pytest.raises(ValueError, match=re.escape(message)):
            method(X, LABELS)


def test_backward_refuses_a_wrong_gradient_or_cache(backend):
    net, da = classifier(backend=backend), np.ones((22, 3))
    cache, foreign = net.forward(X), MLP([5, 2, 3]).forward(X)

    refuses(net, lambda: net.backward(cache, da[:, 0]), "da has shape (22, 1)")
    refuses(net, lambda: net.backward(cache, da[:1]), "da has shape (1, 3)")
    refuses(net, lambda: net.backward(cache, spoilt(da, (1, 2), math.nan)), "da[1, 2] is nan")
    refuses(net, lambda: net.backward(foreign, da), "Pass one from this model's forward")
    refuses(net, lambda: net.backward(da, cache), "cache is a ndarray", TypeError)


def test_update_refuses_a_wrong_step(backend):
    net = classifier(backend=backend)
    step = replace(net.backprop(X, LABELS), db=[np.ones(7), np.ones(1)])

    refuses(net, lambda: net.update(step, SGD()), "db[1] has shape (1,)")
    refuses(net, lambda: net.update(net.forward(X), SGD()), "step is a Cache", TypeError)


@pytest.mark.parametrize(
    ("outputs", "loss", "kind"),
    [
        (1, "squared_error", "reals"),
        (1, "binary_cross_entropy", "bits"),
        (3, "cross_entropy", "labels"),
    ],
)
def test_a_vector_and_a_column_of_targets_mean_the_same(outputs, loss, kind, where):
    x, y = problem(kind, outputs=outputs)
    s, results = np.arange(22), []
    for shape in [(22,), (22, 1)]:
        net = regressor(outputs, loss=loss, **where)
        assert net.backprop(x, y.reshape(shape)).dz[-1].shape == (22, outputs)
        history = net.fit(x, y.reshape(shape), sample_weight=s.reshape(shape), epochs=2)
        results.append([history.loss, *parameters(net)])
    assert_same_bits(*results)
