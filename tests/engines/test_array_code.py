"""Slices, joins, third axes, gathers, ranks and segment sums compile, and give what NumPy's do."""

import numpy as np
import pytest

from tests.array_code import BY_ROWS, X
from tests.engines.jobs import apply, run
from tests.helpers import assert_same_bits
from xpmlp import segment_sum

pytestmark = pytest.mark.usefixtures("cpu", "guarded")
TABLES = [(5, 1, 1, "int64"), (11, 37, 2, "int16"), (300, 2, 19, "int32"), (5000, 16, 1, "int64")]


def assert_as_numpy(function, *matrices):
    actual, expected = apply(function, *matrices), function(np, *matrices)
    tolerance = 100 * np.finfo(matrices[0].dtype).eps
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize("name", BY_ROWS)
def test_array_code_gives_what_numpy_does(name):
    assert_as_numpy(BY_ROWS[name], X.astype("float64" if len(name) % 3 == 0 else "float32"))


def test_reductions_of_any_dtype_run_over_the_batch():
    def summed(xp, x):
        ids, n = xp.astype(x * 9, xp.int16), x.shape[0]
        ends = xp.max(ids, axis=0) + xp.min(xp.astype(abs(ids), xp.uint64), axis=0)
        counts = xp.sum(ids, axis=0) + xp.any(x > 2, axis=0) + xp.all(x > -2)
        cube = xp.reshape(x, (n, 4, -1))
        spread = xp.reshape(cube / xp.std(cube, axis=(0, 2), correction=1, keepdims=True), x.shape)
        return ends + counts + spread * (n / (n - 1)) ** 0.5

    assert_as_numpy(summed, X)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [3, 37, 300])
def test_the_kth_largest_is_exact_among_ties_infinities_and_nan(length, dtype):
    rng = np.random.default_rng(length)
    x = rng.normal(size=(8, length)).astype(dtype)
    x[1], x[2], x[3], x[4] = x[1].round(), np.maximum(x[2], 0), np.sort(x[3]), -np.exp(9 * x[4])
    x[5:] = rng.choice([np.nan, np.inf, -np.inf, 1, -1e30], (3, length))
    ks = [k for k in (1, 2, 32, length // 4 + 1, length) if k <= length]

    def ranks(xp, x):
        return xp.stack([xp.sort(x, axis=1)[:, -k] for k in ks], axis=1)

    np.testing.assert_array_equal(apply(ranks, x), ranks(np, x), strict=True)


def embedding(values, batch, *, xp):
    table, ids = values["table"], batch.rows_of(values["ids"])
    ids = xp.reshape(ids, (-1,))
    rows = xp.take(table, xp.clip(ids, 0, table.shape[0] - 1), axis=0)
    gradient = segment_sum(rows * rows + 1, ids, table.shape[0], xp=xp)
    return {"table": table - gradient / 64, "size": xp.sum(table * table)}


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize(("n_rows", "width", "n_ids", "dtype"), TABLES)
def test_a_table_trains_and_ids_out_of_range_add_to_no_row(n_rows, width, n_ids, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    ids = rng.integers(-2, n_rows + 2, (45, n_ids)).astype(dtype)
    ids[:3, 0] = limits.min, limits.max, n_rows
    state = {"table": rng.normal(size=(n_rows, width)).astype("float32")}
    actual, expected = (
        run(embedding, {"ids": ids}, state, engine=engine, batch_size=20, n_threads=3)
        for engine in ("compiled", "reference")
    )
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], 1e-5, 1e-6)


@pytest.mark.usefixtures("eager_threads")
def test_a_segment_sum_has_numpys_bits_on_any_number_of_threads():
    def program(values, batch, *, xp):
        terms = xp.reshape(batch.rows_of(values["x"]), (-1, 8, 3))
        return {"sums": segment_sum(terms, batch.rows_of(values["ids"]), 300, xp=xp)}

    data = {"x": X, "ids": np.random.default_rng(0).integers(0, 30, (len(X), 8)) * 10}
    state = {"sums": np.zeros((300, 3))}
    expected = run(program, data, state, engine="reference")["sums"]
    for n_threads in 1, 3:
        actual = run(program, data, state, engine="compiled", n_threads=n_threads)["sums"]
        assert_same_bits([actual], [expected])


def test_an_index_out_of_range_stays_within_its_array():
    """And it gives NaN, where NumPy would raise: never another entry."""

    def gathered(xp, x, ids):
        table, numbers = xp.asarray(X[:3, :2]), xp.asarray([2, 0, 1])
        within = xp.take_along_axis(xp.reshape(x[:, :6], (-1, 2, 3)), ids[:, :, None], axis=2)
        parts = [xp.take_along_axis(x[:, :3], ids, axis=1), within[:, :, 0], table[ids[:, 0]]]
        parts += [xp.reshape(table[ids], (-1, 4)), table[numbers[ids[:, 0]]], table[:, 0][ids]]
        return xp.concat(parts, axis=1)

    ids = np.resize([[2, -3], [3, 3], [-4, -4], [10**12, -(10**12)]], (len(X), 2))
    found, is_valid = apply(gathered, X, ids), ids[:, 0] == 2
    assert_same_bits([found[is_valid]], [gathered(np, X[is_valid], ids[is_valid])])
    assert np.isnan(found[~is_valid]).all()


@pytest.mark.usefixtures("eager_threads")
def test_state_can_be_rearranged_in_place():
    def program(values, batch, *, xp):
        w, v = values["w"], values["v"]
        return {
            "w": xp.reshape(xp.reshape(w[:, ::-1], (24, -1))[::-1, :], w.shape) + w[3, :],
            "u": values["u"][:, ::-1],
            "v": xp.concat([v[1:], v[:1]]),
        }

    state = {"w": X, "u": X, "v": X[0]}
    actual, expected = (
        run(program, {"x": X}, state, engine=engine, sweeps=3, n_threads=3)
        for engine in ("compiled", "reference")
    )
    assert_same_bits([actual[name] for name in state], [expected[name] for name in state])
