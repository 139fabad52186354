"""The methods of `MLP`."""

import copy
import math
import pickle

import array_api_strict
import numpy as np
import pytest

from tests.helpers import (
    REFERENCE,
    assert_all_close,
    assert_close,
    assert_same_bits,
    central_differences,
    classifier,
    parameters,
    problem,
    regressor,
    with_biases,
)
from xpmlp import MLP, SGD, Adam, AdamW, DivergenceError
from xpmlp.backend import library_of


def homes(net):
    return {library_of(array) for array in (*net.weights, *net.biases)}


def test_a_model_describes_itself(backend):
    net = classifier(backend=backend)

    assert (net.sizes, net.dtype) == ([5, 7, 3], "float32")
    assert [array.shape for array in parameters(net)] == [(5, 7), (7, 3), (7,), (3,)]
    assert homes(net) == {backend}
    assert repr(net) == "<MLP 5-7-3, CrossEntropy, float32>"


def test_predict_is_the_last_layers_output(where):
    (x, _), net = problem(), with_biases(classifier(**where))
    w0, w1, b0, b1 = parameters(net)
    e = np.exp(np.tanh(x @ w0 + b0) @ w1 + b1)
    assert_close(net.predict(x), e / e.sum(axis=1, keepdims=True), 1e-6)


@pytest.mark.parametrize(
    ("activation", "z", "labels"),
    [
        ("softmax", [[1, 3, 2], [5, 0, 0]], [1, 0]),
        ("identity", [[1, 3, 2], [-5, -4, -3]], [1, 2]),
        ("sigmoid", [[-1], [0], [0.1]], [0, 0, 1]),
        ("sigmoid", [[1, -1, 2], [-1, -1, -1]], [[1, 0, 1], [0, 0, 0]]),
    ],
)
def test_classify_takes_the_largest_output_or_each_sigmoid_above_a_half(
    activation, z, labels, where
):
    net = MLP([len(z[0])] * 2, [activation], **where)
    net.weights = [np.eye(len(z[0]))]

    assert net.classify(z).tolist() == labels
    assert net.classify(z).dtype == np.int64


def test_edits_to_the_weights_take_effect(where):
    net, x = MLP([2, 1], **where), [[1, 2]]
    net.fit(x, [0], epochs=1)

    net.weights[0][...] = 1.0
    assert_close(net.predict(x), 3 + parameters(net)[1][None], 1e-6)
    net.weights[0], net.biases = np.array([[2], [3]]), [[0.5]]
    assert net.predict(x).tolist() == [[8.5]]
    assert net.fit(x, [6.5], epochs=1).loss == [2.0]


def test_input_scale_lets_pixels_stay_uint8(where):
    pixels, y = np.random.default_rng(0).integers(256, size=(22, 5), dtype=np.uint8), problem()[1]
    scaled, plain = classifier(input_scale=1 / 255, **where), classifier(**REFERENCE)

    scaled.fit(pixels, y, optimizer=SGD(0.1), epochs=2, batch_size=8)
    plain.fit(pixels / 255, y, optimizer=SGD(0.1), epochs=2, batch_size=8)

    assert_all_close(parameters(scaled), parameters(plain), 1e-5)
    assert_close(scaled.predict(pixels), plain.predict(pixels / 255), 1e-5)


def test_backprop_shows_each_layer_and_changes_nothing(backend):
    (x, y), net = problem(), classifier(backend=backend)

    step, cache = net.backprop(x, y), net.forward(x)

    for arrays in (step.z, step.a, step.dz, step.da):
        assert [array.shape for array in arrays] == [(22, 7), (22, 3)]
    assert_close(step.a[0], np.tanh(step.z[0]), 1e-6)
    assert_same_bits(cache.z + cache.a, step.z + step.a)
    assert type(step.loss) is float
    assert_same_bits(parameters(net), parameters(classifier()))


def test_backward_gives_the_gradients_of_a_loss_of_your_own(backend):
    x, net = problem(rows=4)[0], classifier(input_scale=0.5, dtype="float64", backend=backend)
    twin = classifier(input_scale=0.5, dtype="float64", **REFERENCE)
    cache = net.forward(x)

    step = net.backward(cache, 3 * cache.a[-1] ** 2)

    expected = [
        central_differences(lambda: np.sum(twin.predict(x) ** 3), array)
        for array in (*twin.weights, *twin.biases, x)
    ]
    assert_all_close([*step.dw, *step.db, step.dx], expected, 1e-6)
    assert step.loss is None


@pytest.mark.parametrize("optimizer", [SGD(0.05), SGD(0.05, 0.9, True), AdamW(0.01)], ids=repr)
def test_a_loop_of_your_own_equals_fit(optimizer, where):
    x, y = problem("reals")
    own, fitted = (regressor(l2=0.01, dtype="float64", **where) for _ in range(2))

    for rows in [slice(0, 8), slice(8, 16), slice(16, 22)] * 2:
        cache = own.forward(x[rows])
        own.update(own.backward(cache, (cache.a[-1] - y[rows]) / len(y[rows])), optimizer)
    history = fitted.fit(x, y, optimizer=optimizer, epochs=2, batch_size=8, shuffle=False)

    assert_all_close(parameters(own), parameters(fitted), 1e-12)
    assert history.engine == where["engine"]


def test_update_and_fit_share_the_optimizers_state(where):
    mixed, fitted = classifier(dtype="float64", **where), classifier(dtype="float64", **where)

    mixed.fit(*problem(), epochs=1)
    mixed.update(mixed.backprop(*problem()), Adam())
    mixed.fit(*problem(), epochs=1)
    fitted.fit(*problem(), epochs=3)

    assert_all_close(parameters(mixed), parameters(fitted), 1e-12)


@pytest.mark.parametrize("gradient", [math.nan, 1e30])
def test_an_update_that_overflows_changes_nothing(gradient, backend):
    net, twin = classifier(backend=backend), classifier(backend=backend)
    bad = net.backprop(*problem())
    bad.dw[1][0, 0] = gradient  # The square of 1e30 overflows in Adam's state, not in the weight.

    with pytest.raises(DivergenceError, match=r"weights\[1\]"):
        net.update(bad, Adam())

    for model in (net, twin):
        model.update(model.backprop(*problem()), Adam())
    assert_same_bits(parameters(net), parameters(twin))


def test_to_moves_a_model_in_the_middle_of_training(backend):
    moved, stayed = (classifier(dtype="float64", **REFERENCE) for _ in range(2))
    stayed.fit(*problem(), epochs=3, batch_size=8)

    moved.fit(*problem(), epochs=1, batch_size=8)
    assert moved.to(backend) is moved
    assert homes(moved) == {backend}
    assert moved.fit(*problem(), epochs=1, batch_size=8).backend == backend.name
    assert moved.to("numpy").fit(*problem(), epochs=1, batch_size=8).backend == "numpy"

    assert_all_close(parameters(moved), parameters(stayed), 1e-12)


def test_on_auto_the_weights_end_up_where_the_data_was(backend):
    net = classifier(engine="reference")

    assert net.fit(*map(backend.asarray, problem()), epochs=1).backend == backend.name
    assert homes(net) == {backend}
    net.predict(problem()[0])
    assert homes(net) == {backend}


@pytest.mark.parametrize("choice", ["numpy", np, array_api_strict])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_trains_as_the_original_does(clone, choice):
    net = classifier(backend=choice, engine="reference")
    net.fit(*problem(), epochs=1)
    twin = clone(net)

    assert twin.fit(*problem(), epochs=2) == net.fit(*problem(), epochs=2)
    assert net.backend is choice
