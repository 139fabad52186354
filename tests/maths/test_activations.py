"""Each activation on its own: its values, its slope, and its behaviour at the extremes."""

import math

import numpy as np
import pytest

from tests.helpers import assert_close
from xpmlp.backend import to_numpy
from xpmlp.maths.activations import ACTIVATIONS, ELU, LeakyReLU


def both_ways(activation, z, dy, backend, dtype="float64"):
    z, dy = backend.asarray(z, dtype), backend.asarray(dy, dtype)
    y = activation.forward(z, xp=backend.xp)
    return to_numpy(y), to_numpy(activation.backward(dy, z, y, xp=backend.xp))


@pytest.mark.parametrize(
    "activation", [*ACTIVATIONS.values(), LeakyReLU(0.3), ELU(0.5, 2.0)], ids=repr
)
def test_backward_matches_central_differences(activation, backend):
    z = np.linspace(-4, 4, 40).reshape(8, 5)  # An even count steps over kinks at 0.
    dy, h = 2 + np.cos(z), 1e-6

    def rows(z):
        return (dy * both_ways(activation, z, dy, backend)[0]).sum(axis=1)

    slopes = [(rows(z + h * unit) - rows(z - h * unit)) / (2 * h) for unit in np.eye(5)]

    assert_close(both_ways(activation, z, dy, backend)[1], np.stack(slopes, axis=1), 1e-6)


@pytest.mark.parametrize("name", [name for name in ACTIVATIONS if name != "exp"])
def test_float32_stays_float32_and_accurate_far_from_zero(name, backend):
    z = np.array([[-1e4, -100.0, -20.0, -1.0, 0.5, 20.0, 100.0, 1e4], np.linspace(-2, 2, 8)])
    dy = 2 + np.cos(z)

    single = both_ways(ACTIVATIONS[name], z, dy, backend, "float32")
    double = both_ways(ACTIVATIONS[name], z, dy, backend)

    for actual, expected in zip(single, double, strict=True):
        assert actual.dtype == np.float32
        assert_close(actual, expected, 1e-5)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_nan_is_passed_on(name, backend):
    with np.errstate(invalid="ignore"):
        y, _ = both_ways(ACTIVATIONS[name], [[math.nan, 1.0]], [[1.0, 1.0]], backend)
    assert math.isnan(y[0, 0])


def test_the_slope_of_relu_at_zero_is_zero(backend):
    _, dz = both_ways(ACTIVATIONS["relu"], [[-1.0, 0.0, 1.0]], [[5.0, 5.0, 5.0]], backend)
    assert dz.tolist() == [[0.0, 0.0, 5.0]]


@pytest.mark.parametrize("name", ["sigmoid", "softplus"])
def test_tiny_outputs_and_slopes_keep_their_digits(name, backend):
    for result in both_ways(ACTIVATIONS[name], [[-50.0]], [[1.0]], backend, "float32"):
        assert_close(result, [[math.exp(-50)]], 1e-5)


def test_selu_keeps_a_mean_of_0_and_a_variance_of_1():
    z = np.linspace(-10, 10, 200_001)
    density = np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()
    y = ACTIVATIONS["selu"].forward(z, xp=np)
    assert_close([density @ y, density @ y**2], [0.0, 1.0], 1e-7)
