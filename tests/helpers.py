"""Small problems to test on, and comparisons that work on any backend and never let NaN pass."""

import math
import sys
import tracemalloc

import numpy as np
import pytest

from xpmlp import MLP
from xpmlp.backend import to_numpy

REFERENCE = {"backend": "numpy", "engine": "reference"}
CUDA = {"backend": "cupy", "engine": "compiled"}

WINDOWS = sys.platform == "win32"
on_windows = pytest.mark.skipif(not WINDOWS, reason="needs Windows: see `make test-wine`")
on_posix = pytest.mark.skipif(WINDOWS, reason="needs what only POSIX systems have")

# The last activation, the loss, and the kind of target that `problem` makes for them.
HEADS = [
    ("sigmoid", "binary_cross_entropy", "bits"),
    ("softmax", "cross_entropy", "labels"),
    ("softmax", "cross_entropy", "shares"),
    ("identity", "squared_error", "reals"),
    ("softmax", "squared_error", "labels"),
    ("tanh", "absolute_error", "reals"),
    ("identity", "huber", "reals"),
    ("identity", "quantile", "reals"),
    ("exp", "poisson", "counts"),
    ("softplus", "poisson", "counts"),
]


def relative_error(actual, expected) -> float:
    """|actual - expected| / |expected| in the 2-norm. Infinite unless every value is finite."""
    actual, expected = (to_numpy(array).astype(np.float64) for array in (actual, expected))
    assert actual.shape == expected.shape, f"shape {actual.shape} is not {expected.shape}"
    if not (np.isfinite(actual).all() and np.isfinite(expected).all()):
        return math.inf
    if np.array_equal(actual, expected):
        return 0.0
    if not expected.any():
        return math.inf
    scale = np.abs(expected).max()  # The squares of very large or small values are out of range.
    with np.errstate(over="ignore"):
        difference = np.linalg.norm(actual / scale - expected / scale)
    return float(difference / np.linalg.norm(expected / scale))


def assert_close(actual, expected, tolerance: float) -> None:
    __tracebackhide__ = True
    error = relative_error(actual, expected)
    assert error <= tolerance, (
        f"relative error {error:.3g} is above {tolerance:g}\n"
        f"actual: {to_numpy(actual)}\nexpected: {to_numpy(expected)}"
    )


def assert_all_close(actual, expected, tolerance: float) -> None:
    """Two lists of arrays. Each array is held to the tolerance on its own."""
    __tracebackhide__ = True
    for one, other in zip(actual, expected, strict=True):
        assert_close(one, other, tolerance)


def assert_same_bits(actual, expected) -> None:
    """Two lists of finite arrays."""
    __tracebackhide__ = True
    for one, other in zip(map(to_numpy, actual), map(to_numpy, expected), strict=True):
        assert_close(one, other, 0.0)
        assert (one.dtype, one.tobytes()) == (other.dtype, other.tobytes())


def parameters(net) -> list[np.ndarray]:
    """Copies of a model's weights, biases and norms, on the host."""
    return [to_numpy(array).copy() for array in (*net.weights, *net.biases, *net.norms.values())]


def problem(kind="labels", rows=22, inputs=5, outputs=3, seed=0):
    """Inputs, and targets of the given kind that depend on them."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, inputs))
    z = x @ rng.normal(size=(inputs, outputs)) / math.sqrt(inputs)
    targets = {
        "bits": z > 0,
        "labels": z.argmax(axis=1),
        "shares": np.exp(z) / np.exp(z).sum(axis=1, keepdims=True),
        "reals": 2 * z,
        "a number": z[:, :1],
        "counts": rng.poisson(np.exp(z)),
    }
    return x, targets[kind]


def row_weights(rows=22):
    return np.random.default_rng(1).uniform(0.2, 3.0, rows)


def classifier(**options) -> MLP:
    """A network for `problem()`. Tests that share it also share its compiled kernels."""
    return MLP([5, 7, 3], ["tanh", "softmax"], **{"seed": 0, **options})


def regressor(outputs=3, **options) -> MLP:
    """A network for `problem("reals")`."""
    return MLP([5, 7, outputs], **{"seed": 0, **options})


def with_biases(net: MLP) -> MLP:
    """Zero biases would hide a forward pass that left them out."""
    rng = np.random.default_rng(2)
    net.biases = [rng.normal(0.0, 0.3, width) for width in net.sizes[1:]]
    return net


def central_differences(function, array: np.ndarray, h=1e-6) -> np.ndarray:
    """The gradient of `function()`, which reads `array`. Entries are nudged in place."""
    gradient = np.empty_like(array)
    for index, value in np.ndenumerate(array):
        array[index] = value + h
        above = function()
        array[index] = value - h
        gradient[index] = (above - function()) / (2 * h)
        array[index] = value
    return gradient


def peak_bytes(action):
    action()  # Compiling allocates, once.
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
