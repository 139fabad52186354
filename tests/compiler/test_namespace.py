"""Every function and operator of symbols gives what NumPy's does, or is `Untraceable`."""

import enum
import operator
import warnings
from collections import Counter
from functools import partial
from itertools import product

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes_of

from tests.compiler.interpreter import ROWS, interpreted
from xpmlp.compiler.graph import ELEMENTWISE, Untraceable
from xpmlp.compiler.namespace import FUNCTIONS
from xpmlp.compiler.numbers import Arithmetic, plain
from xpmlp.compiler.promotion import DTYPES

FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 2.0, 40.0, np.inf, -np.inf, np.nan]
NUMBERS = [True, 0, 1, 2, 3, -1, 300, 2**40, 0.5, 2.0, -1.5, np.nan, enum.IntEnum("Few", "A B").B]
NUMBERS += [np.float32(2), np.float64(0.5), np.int8(3), np.uint64(2), np.True_]
NUMBERS += Arithmetic([0.5, 2.0, 0.3]).inputs


def filled(shape, dtype, seed):
    """Awkward numbers of a dtype. Half of the arrays have only small ones."""
    rng, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    choices = FLOATS if kind == "f" else [0, 1] if kind == "b" else [0, 1, 2, 3, 9, -1, -7]
    if seed % 2:
        choices = [n for n in choices if 0 <= n < 100]
    elif kind in "iu":
        choices = [np.iinfo(dtype).min, np.iinfo(dtype).max, *(n % 2**64 for n in choices)]
        choices = np.array([n % 2**64 for n in choices], np.uint64)
    return np.asarray(rng.choice(choices, shape)).astype(dtype)


def evenly(choices):
    """Left to itself, Hypothesis would spend most of a few examples on the first choices."""
    return st.integers(0, 2**32).map(
        lambda n: choices[np.random.default_rng(n).integers(len(choices))]
    )


FIXED = [(), (1,), (4,), (1, 1), (1, 3), (3, 1), (4, 3), (2, 3, 4), (1, 2, 3), (3, 1, 2)]
shapes = evenly([*FIXED, *((ROWS, *rest) for rest in [(), (), (4,), (3,), *FIXED[1:]])])
dtypes = evenly([*DTYPES, *["float32", "float64"] * 3])
seeds = st.integers(0, 99)


def arrays(shape=shapes, dtype=dtypes):
    return st.builds(filled, st.just(shape) if type(shape) is tuple else shape, dtype, seeds)


def beside(x):
    """A number, or an array that broadcasts with `x`."""
    axes = st.tuples(*(st.sampled_from([n, n, 1]) for n in x.shape))
    shape = st.builds(lambda shape, n: shape[n:], axes, st.sampled_from([0, 0, 1, 2]))
    return st.one_of(arrays(shape), evenly(NUMBERS))


def an_axis(x):
    return st.integers(-x.ndim, x.ndim - 1) if x.ndim else st.just(0)


def some_axes(x):
    return st.one_of(st.none(), an_axis(x), shapes_of.valid_tuple_axes(x.ndim))


def indices(draw, shape, length):
    dtype = np.dtype(draw(st.sampled_from(["int64", "int32", "int8", "uint8"])))
    least = -length * (dtype.kind == "i")
    return np.random.default_rng(draw(seeds)).integers(least, length, shape).astype(dtype)


def call(name, *args, **options):
    return lambda xp, *xs: operator.attrgetter(name)(xp)(*xs, *args, **options)


# Each of these draws a function of `xp` and some operands, and then those operands.


def unary(draw, name, x):
    return call(name), draw(st.one_of(st.just(x), beside(x)))


def binary(draw, name, x):
    return call(name), *draw(st.permutations([x, draw(beside(x))]))


def operated(draw, name, x):
    function = getattr(operator, name)
    if name in ("neg", "pos", "abs", "invert"):
        return lambda xp, x: function(x), x
    other = draw(beside(x))
    if draw(st.booleans()):  # The formula holds it, so a real array meets a symbol.
        return lambda xp, x: function(plain(other) if xp is np else other, x), x
    return lambda xp, x, y: function(x, y), *draw(st.permutations([x, other]))


def in_place(draw, name, x):
    def function(xp, x, y):
        alias = x = xp.asarray(x, copy=True)
        getattr(operator, name)(x, y)
        return alias

    return function, x, draw(beside(x))


def with_the_batch_size(draw, name, x):
    function, sums = getattr(operator, name), ["add", "sub", "mul", "truediv", "floordiv", "pow"]
    first, number = getattr(operator, draw(st.sampled_from(sums))), draw(evenly(NUMBERS))
    flips = draw(st.sampled_from([1, -1])), draw(st.sampled_from([1, -1]))

    def both(xp, x, batch, number):
        n = batch.shape[0] if plain(number) > 9 else first(*(batch.shape[0], number)[:: flips[0]])
        return function(*(x, n)[:: flips[1]])

    return both, x, np.zeros(ROWS), number


def reduced(draw, name, x):
    options = {"axis": draw(some_axes(x)), "keepdims": draw(st.booleans())}
    if name in ("var", "std"):
        options["correction"] = draw(st.sampled_from([0, 1, 1.5, 9]))
    if "norm" in name:
        options["ord"] = draw(st.sampled_from([2, 2, 1, 0, 3, 0.5, -1, np.inf, -np.inf]))
    return call(name, **options), x


def indexed(draw, name, x):
    key = draw(shapes_of.basic_indices(x.shape, allow_newaxis=True))
    if x.ndim > 1 and draw(st.booleans()):
        rest = draw(shapes_of.basic_indices(x.shape[1:], allow_newaxis=True))
        key = slice(None), *(rest if type(rest) is tuple else [rest])
    return lambda xp, x: x[key], x


def taken(draw, name, x):
    x, axis = np.atleast_1d(x), draw(an_axis(x))
    if name == "take_along_axis":
        shape = [draw(st.sampled_from([n, 1] if n > 1 else [1, 2])) for n in x.shape]
        shape[axis] = draw(st.integers(1, 3))
    else:
        shape = draw(shapes)
    ids, whole = indices(draw, shape, x.shape[axis]), (slice(None),) * (axis % x.ndim)
    return (lambda xp, x, ids: x[*whole, ids]) if name == "[ids]" else call(name, axis=axis), x, ids


def reshaped(draw, name, x):
    factors = [f for n in x.shape for f in ([2, 2] if n == 4 else [n]) if f != ROWS] + [1]
    factors, cuts = draw(st.permutations(factors)), sorted(draw(st.sets(st.integers(1, 4))))
    new = [int(np.prod(part)) for part in np.split(factors, cuts)][:4]
    new[0] *= int(np.prod(factors) // np.prod(new))
    unknown = draw(st.integers(0, len(new)))

    def function(xp, x):
        shape = [new[0] * (x.shape[0] if is_batch else 1), *new[1:]]
        return xp.reshape(x, tuple(-1 if i == unknown else n for i, n in enumerate(shape)))

    is_batch = ROWS in x.shape
    return function, x


def joined(draw, name, x):
    axis, others = draw(an_axis(x)), []
    for _ in range(draw(st.integers(0, 2))):
        shape = list(x.shape)
        if name == "concat" and shape:
            shape[axis] = draw(st.integers(1, 3))
        others.append(draw(arrays(tuple(shape))))
    return lambda xp, *xs: getattr(xp, name)(xs, axis=axis), x, *others


def made(draw, name, x):
    fill = [draw(st.sampled_from([True, 3, 2.5, np.float32(2)]))] * name.startswith("full")
    options = {"dtype": draw(st.one_of(st.none(), dtypes))}
    if name.endswith("like"):
        return call(name, *fill, **options), x
    return lambda xp, x: getattr(xp, name)(x.shape, *fill, device=x.device, **options), x


def converted(draw, name, x):
    # NumPy leaves undefined what a float becomes in an integer that cannot hold it.
    x, dtype = filled(x.shape, x.dtype, 1) if x.dtype.kind == "f" else x, draw(dtypes)
    if name == "astype":
        return call(name, dtype, copy=draw(st.booleans())), x
    x = draw(st.sampled_from([x, x, 2.5, 3, True, [1, 2], [[0.5], [2]], np.float32(2)]))
    return call(
        name, dtype=draw(st.sampled_from([None, dtype])), copy=draw(st.none() | st.booleans())
    ), x


def multiplied(draw, name, x):
    x = filled(x.shape, x.dtype, 1)
    y = filled((*x.shape[-1:], *draw(evenly(FIXED))[:1]), draw(dtypes), 1)
    if ROWS in x.shape and draw(st.booleans()):
        return lambda xp, x, y: x.T @ y, x, filled(x.shape, draw(dtypes), 3)
    return call(name), x, y


def ranked(draw, name, x):
    axis, place = draw(an_axis(x)), draw(st.integers(-4, 3))
    return lambda xp, x: xp.sort(x, axis=axis)[..., place], x


def counted(draw, name, x):
    ends = draw(st.lists(st.sampled_from([0, 1, 5, -2, 2.5, 300]), min_size=1, max_size=3))
    return (call(name, *ends, dtype=draw(st.sampled_from([None, "int32", "float32", "uint8"]))),)


OPERATORS = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift".split()  # noqa: SIM905
UNARY = """bitwise_invert negative positive abs floor ceil trunc round sqrt exp expm1 log log1p tanh
sin cos sign square reciprocal isnan isinf isfinite logical_not matrix_transpose"""
REDUCING = "sum max min mean var std any all argmax argmin count_nonzero linalg.vector_norm"
CASES = {
    **dict.fromkeys(sorted(ELEMENTWISE - {"cast", "copy"}), binary),
    **dict.fromkeys(["logaddexp", "logical_and", "logical_or", "logical_xor"], binary),
    **dict.fromkeys(UNARY.split(), unary),
    **dict.fromkeys(REDUCING.split(), reduced),
    **dict.fromkeys(["take", "take_along_axis", "[ids]"], taken),
    **dict.fromkeys(["concat", "stack"], joined),
    **dict.fromkeys(["full", "zeros", "ones", "full_like", "zeros_like", "ones_like"], made),
    **dict.fromkeys(["astype", "asarray"], converted),
    "[]": indexed,
    "arange": counted,
    "broadcast_to": lambda draw, _, x: (
        lambda xp, y, x: xp.broadcast_to(y, x.shape),
        draw(beside(x)),
        x,
    ),
    "clip": lambda draw, name, x: (call(name), x, *(draw(st.none() | beside(x)) for _ in "ab")),
    "expand_dims": lambda draw, name, x: (call(name, axis=draw(st.integers(-2, 3))), x),
    "matmul": multiplied,
    "permute_dims": lambda draw, name, x: (call(name, draw(st.permutations(range(x.ndim)))), x),
    "repeat": lambda draw, name, x: (call(name, draw(st.integers(1, 3)), axis=draw(an_axis(x))), x),
    "reshape": reshaped,
    "sort": ranked,
    "squeeze": lambda draw, name, x: (call(name, axis=draw(an_axis(x))), x),
    "where": lambda draw, name, x: (call(name), x, draw(beside(x)), draw(beside(x))),
}
EVERY_CASE = [
    *CASES.items(),
    *((name, operated) for name in [*OPERATORS, "lt", "le", "gt", "ge", "eq", "ne"]),
    *((name, operated) for name in ["neg", "pos", "abs", "invert"]),
    *((f"i{name.strip('_')}", in_place) for name in OPERATORS),
    *((name, with_the_batch_size) for name in ["add", "mul", "truediv", "floordiv", "lt"]),
]


def outcome(evaluate, function, *operands):
    """What became of one case, which must not be a wrong answer."""
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = np.asarray(function(np, *map(plain, operands)))
    except Exception:
        with pytest.raises((Untraceable, ValueError, IndexError)):
            evaluate(function, *operands)
        return "wrong in NumPy too"
    try:
        actual = evaluate(function, *operands)
    except Untraceable:
        return "refused"
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind == "f":
        tolerance = 100 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(actual, expected, tolerance, tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)
    return "equal"


def outcomes(name, case, n_examples, evaluate=interpreted):
    found = Counter()

    @settings(
        max_examples=n_examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data(), arrays(), st.sampled_from([False, False, False, True]))
    def check(data, x, merge):
        function, *operands = case(data.draw, name, x)
        found[outcome(evaluate, merged(function, operands) if merge else function, *operands)] += 1

    check()
    return found


def merged(function, operands):
    """`function` on two rows for each row of the batch, as `xp.reshape(ids, (-1,))` gives them."""

    def doubled(xp, x, real):
        if not isinstance(real, np.ndarray) or real.shape[:1] != (ROWS,):
            return x
        return xp.reshape(xp.stack([x, xp.zeros_like(x)], axis=1), (-1, *real.shape[1:]))

    return lambda xp, *xs: function(xp, *map(partial(doubled, xp), xs, operands))


def test_every_function_has_a_case():
    assert FUNCTIONS.keys() - CASES.keys() == {"xpmlp_segment_sum"}


@pytest.mark.parametrize(("name", "case"), EVERY_CASE, ids=lambda x: getattr(x, "__name__", x))
def test_it_gives_what_numpy_does_or_is_untraceable(name, case):
    assert outcomes(name, case, 15 if case in (unary, binary, operated) else 50)["equal"]


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name] in (unary, binary)])
def test_an_elementwise_function_follows_numpy_for_every_dtype(name):
    columns, rows = ([filled(shape, dtype, 0) for dtype in DTYPES] for shape in ((ROWS, 1), (12,)))
    cases = product(columns, [*rows, 3, -1, 1.5]) if CASES[name] is binary else product(columns)
    assert "equal" in {outcome(interpreted, call(name), *operands) for operands in cases}


def test_edges_that_few_examples_would_miss():
    small, wide = filled((ROWS, 3), "uint8", 0), filled((3,), "uint16", 0)
    assert outcome(interpreted, call("clip"), small, wide, 300) == "refused"
    assert (
        outcome(interpreted, lambda xp, x: x < 1 - x.shape[0], small.astype("uint32")) == "refused"
    )
    assert outcome(interpreted, lambda xp, x: x * (x.shape[0] / 0), small) == "wrong in NumPy too"
