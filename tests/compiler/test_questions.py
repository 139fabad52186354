"""Whatever a formula asks about a symbol or the batch's size, it never gets a wrong answer."""

import contextlib
import copy
import math
import numbers
import pickle
from collections.abc import Sized

import numpy as np
import pytest

from tests.compiler.interpreter import ROWS, interpreted
from xpmlp.compiler.graph import Untraceable

X = np.arange(ROWS * 3.0).reshape(ROWS, 3)


def swallowing(action):
    def question(z, n):
        with contextlib.suppress(BaseException):
            action(z, n)
        return 1

    return question


def failing_otherwise(z, n):
    try:
        return float(z[0, 0])
    except Exception:
        raise KeyError("no luck") from None


REFUSED = {
    "n ==": lambda z, n: n == ROWS,
    "== n": lambda z, n: ROWS == n,  # noqa: SIM300
    "n !=": lambda z, n: n != 1,
    "n >": lambda z, n: n > 1,
    "numpy == n": lambda z, n: np.int64(ROWS) == n,
    "n + 1 ==": lambda z, n: n + 1 == 8,
    "shape ==": lambda z, n: z.shape == (ROWS, 3),
    "size ==": lambda z, n: z.size == 21,
    "in a shape": lambda z, n: 1 in z.shape,
    "in a set": lambda z, n: n in {1, ROWS},
    "in a range": lambda z, n: n in range(9),
    "shape as a key": lambda z, n: {(ROWS, 3): 1}.get(z.shape, 0),
    "max": lambda z, n: max(n, 1),
    "truth of n": lambda z, n: not n,
    "int": lambda z, n: int(n),
    "range": lambda z, n: len(range(n)),
    "math": lambda z, n: math.sqrt(n),
    "round": lambda z, n: round(n / 2),
    "str of n": lambda z, n: len(str(n)),
    "str of a shape": lambda z, n: len(str(z.shape)),
    "format of n": lambda z, n: len(f"{n:d}"),
    "percent": lambda z, n: len("%s" % n),  # noqa: UP031
    "method of n": lambda z, n: hasattr(n, "bit_length"),
    "str": lambda z, n: "nan" in str(z),
    "format": lambda z, n: "nan" in f"{z}",
    "len": lambda z, n: len(z),
    "iteration": lambda z, n: len([*z]),
    "in an array": lambda z, n: 0 in z,
    "in a list": lambda z, n: z[:, 0] in [0],
    "hash": lambda z, n: hash(z),
    "hasattr": lambda z, n: hasattr(z, "clip"),
    "getattr": lambda z, n: getattr(z, "nbytes", 0),
    "device": lambda z, n: z.device == "cpu",
    "pickle": lambda z, n: len(pickle.dumps(z)),
    "numpy's shape": lambda z, n: np.shape(z) == (ROWS, 3),
    "caught truth": swallowing(lambda z, n: bool(z > 0)),
    "caught ufunc": swallowing(lambda z, n: np.exp(z)),
    "caught ufunc of n": swallowing(lambda z, n: np.sqrt(n)),
    "caught function": swallowing(lambda z, n: np.sum(z)),
    "caught conversion": swallowing(lambda z, n: np.asarray(z)),
    "caught assignment": swallowing(lambda z, n: z.__setitem__(0, 1)),
    "caught shapes": swallowing(lambda z, n: z + X),
    "another error": failing_otherwise,
}

ANSWERED = {
    "an array": lambda z, n: isinstance(z, np.ndarray),
    "not a tuple": lambda z, n: isinstance(z, tuple),
    "sized": lambda z, n: isinstance(z, Sized),
    "an int": lambda z, n: isinstance(n, int),
    "a float": lambda z, n: isinstance(n / 2, float),
    "integral": lambda z, n: isinstance(n, numbers.Integral),
    "a scalar": lambda z, n: np.isscalar(n),
    "no such attribute": lambda z, n: hasattr(z, "grad"),
    "equal shapes": lambda z, n: z.shape == (2 * z).shape,
    "one size": lambda z, n: n is z[:, 0].shape[0],
    "a fixed len": lambda z, n: len(z.T),
    "devices": lambda z, n: z.device == (2 * z).device,
    "arithmetic": lambda z, n: (n - 1) / (2 * n) ** 0.5 + n // 2 - n % 4 + z.size + -n,
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_question_that_only_a_run_can_answer_is_untraceable(name):
    with pytest.raises(Untraceable):
        interpreted(lambda xp, z: z * REFUSED[name](z, z.shape[0]), X)


@pytest.mark.parametrize("name", ANSWERED)
def test_other_questions_get_numpys_answer(name):
    def scaled(xp, z):
        return z * ANSWERED[name](z, z.shape[0])

    np.testing.assert_allclose(interpreted(scaled, X), scaled(np, X))


@pytest.mark.parametrize(
    ("function", "cure"),
    [
        (lambda xp, z: z if hasattr(xp, "erf") else -z, "docs/research.md"),
        (lambda xp, z: xp.sum(z, dtype=xp.float64), "xp.astype"),
        (lambda xp, z: xp.exp(z, out=z), "out="),
        (lambda xp, z: xp.concatenate([z, z], axis=1), "xp.concat"),
        (lambda xp, z: xp.argsort(z), r"xp.sort\(x, axis=1\)\[:, -k\]"),
        (lambda xp, z: z[xp.arange(z.shape[0]), 0], "take_along_axis"),
        (lambda xp, z: z[z > 0], "batch"),
        (lambda xp, z: z[1:], r"x\[:, :k\]"),
        (lambda xp, z: z % 1, "xp.floor"),
        (lambda xp, z: z / len(z), r"x.shape\[0\]"),
    ],
)
def test_a_refusal_says_what_to_write_instead(function, cure):
    with pytest.raises(Untraceable, match=cure):
        interpreted(function, X)


def through_an_alias(xp, z):
    a = alias = xp.astype(z, xp.float32)
    earlier = a + 0
    a *= z
    return xp.asarray(alias) + earlier


def on_copies(xp, z):
    copies = [xp.asarray(z, copy=True), xp.astype(z, z.dtype), copy.copy(z), copy.deepcopy(z), +z]
    for a in [*copies, xp.clip(z), xp.concat([z], axis=1), xp.sum(z, axis=())]:
        a += 1
    return z + sum(copies)


def on_scalars(xp, z):
    scalar = alias = xp.sum(z)
    array = other = xp.asarray(scalar)
    scalar += 1
    array += 2
    return z + alias + 10 * other + 100 * scalar


@pytest.mark.parametrize("function", [through_an_alias, on_copies, on_scalars])
def test_a_change_in_place_is_seen_where_numpys_is(function):
    np.testing.assert_array_equal(interpreted(function, X), function(np, X), strict=True)


@pytest.mark.parametrize("changed", [0, 1], ids=["the array", "its view"])
@pytest.mark.parametrize(
    "view",
    [
        lambda xp, a: a[:, :2],
        lambda xp, a: a[...],
        lambda xp, a: a.T.T,
        lambda xp, a: xp.reshape(a, (-1, 3, 1)),
        lambda xp, a: xp.expand_dims(a, axis=1),
        lambda xp, a: xp.broadcast_to(a, a.shape),
    ],
)
def test_a_change_in_place_to_shared_memory_is_untraceable(view, changed):
    def function(xp, z):
        a = z + 1
        both = [a, view(xp, a)]
        both[changed] *= 2
        return a

    with pytest.raises(Untraceable, match="in place"):
        interpreted(function, X)
