"""Comparisons that work on arrays of any backend, and never let NaN pass."""

import math

import numpy as np

from xpmlp.backend import to_numpy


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
    """Copies of a model's weights and then its biases, on the host."""
    return [to_numpy(array).copy() for array in (*net.weights, *net.biases)]
