"""The arrays that go in and out of `MLP`: their kinds, their layouts, and who may change them."""

import numpy as np
import pytest

from tests.helpers import (
    assert_all_close,
    assert_close,
    assert_same_bits,
    classifier,
    parameters,
    problem,
    row_weights,
)
from xpmlp import Adam
from xpmlp.backend import library_of, to_numpy

X, Y = problem()
X = X.astype(np.float32)


class Frame:
    """As much of a data frame as NumPy sees: columns of mixed types, stored one after another."""

    def __init__(self, values):
        self.values = np.asfortranarray(values, dtype=object)

    def __array__(self, dtype=None, copy=None):
        return self.values


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = {
    "by columns": np.asfortranarray,
    "every other row": lambda array: array.repeat(2, axis=0)[::2],
    "every other column": lambda array: array.repeat(2, axis=-1)[..., ::2],
    "backwards": lambda array: np.flip(np.flip(array).copy()),
    "read-only": read_only,
    "unaligned": unaligned,
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "lists": np.ndarray.tolist,
    "data frame": Frame,
}


def results(net, x, y):
    history = net.fit(x, y, epochs=2, batch_size=8, validation_data=(x, y))
    return [history.loss, history.validation_loss, *parameters(net), net.predict(x)]


def returned(net, x, y):
    """Every array that the methods hand out."""
    step, cache = net.backprop(x, y), net.forward(x)
    own = net.backward(cache, step.da[-1])
    lists = step.z, step.a, step.dz, step.da, step.dw, step.db, cache.z, cache.a, own.dw
    return [net.predict(x), net.classify(x), step.dx, *(array for row in lists for array in row)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_of_the_data_makes_no_difference(layout, where):
    x, y = map(LAYOUTS[layout], (X, Y))

    actual = results(classifier(**where), x, y)

    assert_all_close(actual, results(classifier(**where), X, Y), 1e-6)
    assert type(actual[-1]) is np.ndarray


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_of_assigned_weights_makes_no_difference(layout, where):
    net = classifier(**where)
    net.weights = [LAYOUTS[layout](to_numpy(w)) for w in net.weights]
    assert_all_close(results(net, X, Y), results(classifier(**where), X, Y), 1e-6)


def test_one_row_may_be_broadcast_to_many(where):
    net = classifier(**where)
    expected = net.predict(np.tile(X[0], (22, 1)))
    assert_close(net.predict(np.broadcast_to(X[0], X.shape)), expected, 1e-6)


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "uint16", "int32", "int64", "uint64", "float16", "float64"]
)
def test_data_of_any_real_dtype_is_computed_in_the_models(dtype, where):
    if dtype == "float16" and where["backend"].name == "array_api_strict":
        pytest.skip("the standard has no float16")
    x, y = (X * 20).astype(np.int8).astype(dtype), Y.astype(dtype)
    scale = 1 / float(x.max())
    net, twin = classifier(input_scale=scale, **where), classifier(input_scale=scale, **where)

    actual = results(net, x, y)

    assert_all_close(actual, results(twin, x.astype(np.float32), y.astype(np.int64)), 1e-6)
    assert actual[-1].dtype == np.float32


def test_results_come_back_on_the_backend_of_the_input(backend, where):
    arrays = returned(classifier(**where), backend.asarray(X), backend.asarray(Y))

    assert {library_of(array) for array in arrays} == {backend}
    assert_all_close(arrays, returned(classifier(**where), X, Y), 1e-6)


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_tensors_of_other_libraries_train_and_come_back_as_their_own_kind(library, where):
    module = pytest.importorskip(library)
    x, y, net = module.asarray(X), module.asarray(Y), classifier(**where)

    assert_all_close(results(net, x, y), results(classifier(**where), X, Y), 1e-6)
    assert {type(array) for array in returned(net, x, y)} == {type(x)}


def test_a_tensor_that_autograd_is_recording_is_accepted():
    torch, net = pytest.importorskip("torch"), classifier(engine="reference")
    assert_close(net.predict(torch.tensor(X, requires_grad=True)), net.predict(X), 0.0)


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_bfloat16_is_accepted(library):
    module, net = pytest.importorskip(library), classifier(engine="reference")
    x = np.round(X * 8)  # Small integers are exact in bfloat16.
    assert_close(net.predict(module.asarray(x, dtype=module.bfloat16)), net.predict(x), 0.0)


def test_no_array_passed_in_or_handed_out_is_ever_changed(where):
    net, move = classifier(**where), where["backend"].asarray
    x, y, s = move(X.copy()), move(Y.astype(np.int32)), move(row_weights())
    watched = []

    def watch(*arrays):
        watched.extend((array, to_numpy(array).copy()) for array in arrays)

    watch(x, y, s)
    for rows in (x, move(-X)):
        watch(*net.weights, *net.biases, *returned(net, rows, y))
        net.fit(x, y, sample_weight=s, validation_data=(x, y, s), epochs=2, batch_size=8)
        step = net.backprop(x, y, s)
        watch(*net.weights, *net.biases, *step.dw, *step.db)
        net.update(step, Adam())

    assert_same_bits(*zip(*watched, strict=True))
