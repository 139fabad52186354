"""The card's instructions give what NumPy does, by way of CuPy's own kernels."""

import numpy as np
import pytest

SMOOTH = ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "sqrt", "reciprocal"]
EXACT = ["add", "multiply", "divide", "fmin", "fmax", "less", "not_equal", "copysign"]
ON_INTEGERS = [
    "subtract",
    "multiply",
    "floor_divide",
    "remainder",
    "minimum",
    "less",
    "bitwise_xor",
]
FLOATS = [0.0, -0.0, 0.5, -2.5, 3.5, 1e-9, 77.7, -1e10, 1e18, np.inf, -np.inf, np.nan]

pytestmark = pytest.mark.usefixtures("software_card")


def both(gpu, name, *arrays):
    with np.errstate(all="ignore"):
        return getattr(gpu.xp, name)(*map(gpu.asarray, arrays)).get(), getattr(np, name)(*arrays)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats(dtype, gpu):
    x, y = np.meshgrid(*[np.array(FLOATS, dtype)] * 2)
    for name in SMOOTH:
        np.testing.assert_allclose(*both(gpu, name, x), 4 * np.finfo(dtype).eps, err_msg=name)
    for name in "floor", "ceil", "rint", "trunc":
        np.testing.assert_array_equal(*both(gpu, name, x), name)
    for name in EXACT:
        np.testing.assert_array_equal(*both(gpu, name, x, y), name)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers(dtype, gpu):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(0).integers(limits.min, limits.max, 30, dtype)
    x, y = np.meshgrid(values, np.array([1, 3, 100, limits.max, *values[values != 0]], dtype))
    for name in ON_INTEGERS:
        np.testing.assert_array_equal(*both(gpu, name, x, y), name)
    for other in "int16", "uint64", "float32":
        np.testing.assert_array_equal(gpu.asarray(x).astype(other).get(), x.astype(other), other)


def test_denormals_are_flushed_in_float32_and_not_in_float64(gpu):
    for dtype, kept in ("float32", False), ("float64", True):
        least = gpu.asarray(np.array([np.finfo(dtype).smallest_normal]))
        assert ((least / 2).get() > 0).tolist() == [kept]
