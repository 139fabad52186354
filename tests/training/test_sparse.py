"""A sparse matrix means what its dense form does, and is checked before anything reads it."""

import pickle

import numpy as np
import pytest

from tests.helpers import (
    REFERENCE,
    assert_all_close,
    assert_close,
    classifier,
    parameters,
    peak_bytes,
    problem,
)
from xpmlp import MLP, SGD

sparse = pytest.importorskip("scipy.sparse")

X, Y = problem()
X[np.abs(X) < 0.7] = X[[0, 9, 10, 21]] = X[:, 2] = 0
FORMATS = "csr", "csc", "coo", "bsr", "lil", "dok", "dia"


def outcome(x, where, **options):
    net = MLP([x.shape[1], 7, 3], ["tanh", "softmax"], dtype="float64", seed=0, **where, **options)
    net.biases[0] = np.linspace(-1, 1, 7)
    history = net.fit(x, Y, optimizer=SGD(0.1), epochs=2, batch_size=8, validation_data=(x, Y))
    assert history.engine == where["engine"]
    outputs = net.predict(x), net.classify(x), *net.hidden_activations(x)
    assert {type(array) for array in outputs} == {np.ndarray}
    return [history.loss, history.validation_loss, *parameters(net), *outputs]


def assert_means(matrix, dense, where, **options):
    before = pickle.dumps(matrix)
    assert_all_close(outcome(matrix, where, **options), outcome(dense, REFERENCE, **options), 1e-12)
    assert pickle.dumps(matrix) == before


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_means_its_dense_form_and_is_left_unchanged(name, kind, where):
    assert_means(getattr(sparse, f"{name}_{kind}")(X), X, where)


@pytest.mark.parametrize(
    "dense",
    [0 * X, X[:, :1], X != 0, np.abs(80 * X).astype("uint8"), X.astype("float32")],
    ids=["no entries", "one column", "bool", "uint8", "float32"],
)
def test_odd_contents_are_converted_and_scaled_like_dense_ones(dense, where):
    assert_means(sparse.csr_array(dense), dense, where, input_scale=0.01)


@pytest.mark.parametrize("name", ["csr", "csc", "coo"])
def test_duplicates_add_up_in_any_order_whatever_the_matrix_claims(name, where):
    lines = X.T if name == "csc" else X
    n, width = lines.shape
    halves = np.tile(lines[:, ::-1] / 2, 2).ravel()
    places = np.tile(np.arange(width)[::-1], 2 * n)
    matrix = sparse.csr_array((halves, places, 2 * width * np.arange(n + 1)), lines.shape)
    matrix = matrix.T if name == "csc" else matrix.asformat(name)
    matrix.has_canonical_format = True

    assert (matrix.format, matrix.nnz) == (name, 2 * X.size)
    assert_means(matrix, X, where)


@pytest.mark.parametrize("layout", ["int64", "strided", "read-only", "spare room"])
def test_the_parts_may_have_any_layout(layout, where):
    matrix = sparse.csr_array(X)
    for part in "data", "indices", "indptr":
        array = getattr(matrix, part)
        if layout == "int64" and part != "data":
            array = array.astype(np.int64)
        if layout == "strided":
            array = np.repeat(array, 2)[::2]
        if layout == "spare room" and part != "indptr":
            array = np.append(array, array[:3] + 99)
        array.flags.writeable = layout != "read-only"
        setattr(matrix, part, array)
    assert_means(matrix, X, where)


def test_no_rows_give_no_predictions(where):
    assert classifier(**where).predict(sparse.csr_array((0, 5))).shape == (0, 3)


@pytest.mark.parametrize(
    ("name", "part", "index", "value"),
    [
        *((name, "indices", 3, value) for name in ("csr", "csc", "bsr") for value in (-1, 22)),
        *(("csr", "indptr", *at) for at in [(0, 1), (4, -1), (4, 10**6), (-1, 10**6), (-1, 0)]),
        ("csc", "indptr", 2, 10**6),
        ("coo", "row", 0, 22),
        ("coo", "col", 0, -1),
        ("lil", "rows", 0, [1]),
        ("lil", "data", 0, [1.0]),
    ],
)
def test_a_damaged_matrix_is_refused(name, part, index, value):
    matrix = sparse.csr_array(X).asformat(name)
    getattr(matrix, part)[index] = value
    for use in classifier().predict, lambda x: classifier().fit(x, Y):
        with pytest.raises(ValueError, match="x is a damaged sparse matrix"):
            use(matrix)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e39])
def test_a_value_that_does_not_fit_is_refused_with_its_place(value):
    dense = X.copy()
    dense[11, 3] = value
    with pytest.raises(ValueError, match=r"x\[11, 3\] is"):
        classifier().predict(sparse.csc_array(dense))


@pytest.mark.parametrize(
    ("matrix", "error", "message"),
    [
        (sparse.csr_array(X[:, :4]), ValueError, "has 4 features"),
        (sparse.coo_array(X[1]), ValueError, r"shape \(5,\)"),
        (sparse.csr_array((1, 2**31)), ValueError, r"under 2\^31 columns"),
        (sparse.csr_array(1j * X), TypeError, "real numbers"),
    ],
)
def test_a_matrix_of_the_wrong_shape_or_dtype_is_refused(matrix, error, message):
    with pytest.raises(error, match=message):
        classifier().predict(matrix)


def test_passes_that_give_dx_ask_for_a_dense_matrix():
    for use in classifier().forward, lambda x: classifier().backprop(x, Y):
        with pytest.raises(TypeError, match="toarray"):
            use(sparse.csr_array(X))


@pytest.mark.parametrize("batch_size", [None, 2000])
def test_not_even_a_batch_is_made_dense(batch_size, where):
    n = 20_000
    x, y = sparse.eye_array(n, format="coo"), np.zeros(n)
    net = MLP([n, 2, 1], ["identity"] * 2, seed=0, **where)

    def use():
        net.fit(x, y, epochs=1, batch_size=batch_size, validation_data=(x, y))
        net.predict(x)

    assert peak_bytes(use) < 2000 * n / 2
    w, _, b, _ = parameters(net)
    assert_close(net.hidden_activations(x)[0], w + b, 1e-6)
