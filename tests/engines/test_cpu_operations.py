"""Each operation of the symbolic namespace gives what NumPy's does."""

import numpy as np
import pytest

from tests.engines.jobs import apply
from xpmlp.compiler.graph import ELEMENTWISE
from xpmlp.engines.cpu.operations import OPERATIONS

pytestmark = pytest.mark.usefixtures("cpu", "guarded")

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 1e-30, 1e30, -1e30, np.inf, -np.inf, np.nan]
EXACT_UNARY = ["negative", "abs", "floor", "ceil", "trunc", "round", "sqrt", "sign", "square"]
EXACT_UNARY += ["reciprocal", "isnan", "isinf", "isfinite", "zeros_like", "ones_like"]
BINARY = ["add", "subtract", "multiply", "maximum", "minimum", "equal", "not_equal", "less"]
BINARY += ["less_equal", "greater", "greater_equal"]
INTEGER = ["floor_divide", "remainder", "bitwise_and", "bitwise_or", "bitwise_xor"]
INTEGER += ["bitwise_left_shift", "bitwise_right_shift"]


def both(function, *matrices):
    with np.errstate(all="ignore"):
        return apply(function, *matrices), function(np, *matrices)


def assert_equal(actual, expected):
    """NaN equals NaN here, and denormals count as zero."""
    if expected.dtype.kind == "f":
        expected = np.where(np.abs(expected) < np.finfo(expected.dtype).tiny, 0, expected)
    np.testing.assert_array_equal(actual, expected, strict=True)


def pairs(values, dtype):
    return [grid.astype(dtype) for grid in np.meshgrid(values, values)]


def test_every_elementwise_operation_has_code():
    assert {*OPERATIONS, "cast"} == ELEMENTWISE


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos"])
def test_elementary_functions_are_within_4_ulps(name, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    reach = np.log(limits.max)
    anywhere = np.exp(rng.uniform(np.log(limits.tiny) + 1, reach, 20_000))
    parts = [anywhere, -anywhere, rng.uniform(-1.1, 1.1, 20_000) * reach, rng.normal(size=40_000)]
    parts += [1 + rng.normal(size=4_000) * 1e-4, np.arange(4_000) * (np.pi / 2)]
    parts += [rng.uniform(0, 2**24, 4_000), np.resize([*SPECIAL, reach, limits.max], 100)]
    x = np.concatenate(parts).astype(dtype).reshape(-1, 100)

    actual = apply(lambda xp, x: getattr(xp, name)(x), x)

    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble))
        rounded = exact.astype(dtype)
        normal = np.isfinite(rounded) & (np.abs(rounded) >= limits.tiny)
        ulps = np.abs(actual - exact)[normal] / np.spacing(np.abs(rounded[normal]) / 2) / 2
    assert ulps.max() <= 4
    assert_equal(actual[~normal], rounded[~normal])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_operations_are_exact_on_special_values(dtype):
    x, y = pairs(SPECIAL, dtype)
    for name in EXACT_UNARY:
        assert_equal(*both(lambda xp, x, name=name: getattr(xp, name)(x), x))
    for name in [*BINARY, "divide", "copysign"]:
        assert_equal(*both(lambda xp, x, y, name=name: getattr(xp, name)(x, y), x, y))
    assert_equal(*both(lambda xp, x, y: xp.where((x > 0) & ~(y > 0), x, xp.clip(y, -1, 2)), x, y))
    for name in "pow", "logaddexp":
        actual, expected = both(lambda xp, x, y, name=name: getattr(xp, name)(x, y), x, y)
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint8"])
def test_integer_operations_wrap_and_never_trap(dtype):
    limits = np.iinfo(dtype)
    x, y = pairs(np.array([0, 1, -1, 2, -7, 7, 31, 32, 64, limits.min, limits.max]), dtype)
    for name in BINARY + INTEGER:
        assert_equal(*both(lambda xp, x, y, name=name: getattr(xp, name)(x, y), x, y))
    assert_equal(*both(lambda xp, x: xp.abs(~x) - (-x) ** 2, x))
    assert_equal(*both(lambda xp, x: xp.concat([x % n for n in (0, 1, 6, 64)], axis=1), x))


@pytest.mark.parametrize("source", ["bool", "uint8", "int8", "int64", "float32", "float64"])
def test_casts_match_numpy(source):
    x = np.array([[0, 1, 2.75, 100, 127]]).astype(source)
    for dtype in "bool", "uint16", "int32", "float32", "float64":
        assert_equal(*both(lambda xp, x, dtype=dtype: xp.astype(x, getattr(xp, dtype)), x))


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_a_float_too_large_for_an_integer_saturates(source):
    x = np.array([[-np.inf, -1e30, 1e30, np.inf]], source)
    for limits in map(np.iinfo, ["int8", "uint16", "int32", "int64", "uint64"]):
        cast = apply(lambda xp, x, dtype=limits.dtype: xp.astype(x, dtype), x)
        assert cast.tolist() == [[limits.min, limits.min, limits.max, limits.max]]


@pytest.mark.parametrize("cols", [1, 2, 16, 37])
@pytest.mark.parametrize("name", ["sum", "max", "min", "mean"])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_reductions_run_over_either_axis_and_keep_nan(name, axis, cols):
    def centred(xp, x):
        return x - getattr(xp, name)(x, axis=axis, keepdims=True)

    x = np.random.default_rng(0).normal(size=(21, cols))
    np.testing.assert_allclose(*both(centred, x), atol=1e-13)
    x[3, -1] = np.nan
    assert_equal(*(np.isnan(result) for result in both(centred, x)))
