"""The order of the rows is a bijection, mixes well, and is the same everywhere."""

import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from xpmlp.backend import to_numpy
from xpmlp.maths.random import Deck, shuffled


def orders(n_rows, epochs, seed=0):
    """A row for each of `epochs`."""
    return shuffled(
        np.arange(n_rows), Deck.of(n_rows), np.int64(seed), np.array(epochs)[:, None], xp=np
    )


@given(st.integers(1, 5000), st.integers(0, 2**32 - 1), st.integers(0, 2**40))
@example(1, 0, 0)
@example(2**16 - 1, 2**32 - 1, 0)
@example(2**16, 0, 1)
@example(2**16 + 1, 0, 2)
def test_every_row_comes_once(n_rows, seed, epoch):
    assert np.array_equal(np.sort(orders(n_rows, [epoch], seed)[0]), np.arange(n_rows))


@pytest.mark.parametrize("n_rows", [2, 3, 4, 5])
def test_a_few_rows_come_in_every_possible_order(n_rows):
    assert len(np.unique(orders(n_rows, range(3000)), axis=0)) == math.factorial(n_rows)


@pytest.mark.parametrize("n_rows", [4, 7, 31, 32, 33, 100])
def test_every_row_is_as_likely_at_every_position(n_rows):
    epochs = 400 * n_rows
    counts = [np.bincount(rows, minlength=n_rows) for rows in orders(n_rows, range(epochs)).T]
    assert np.abs(np.array(counts) - 400).max() < 5 * math.sqrt(400)


@pytest.mark.parametrize("n_rows", [4, 15, 31, 64, 255, 600])
def test_a_row_says_little_about_the_next(n_rows):
    gaps = np.diff(orders(n_rows, range(3000)), axis=1) % n_rows
    counts = np.bincount(gaps.ravel(), minlength=n_rows)[1:]
    assert np.abs(counts / counts.mean() - 1).max() < 0.25


@pytest.mark.parametrize("n_rows", [1000, 4096, 8191, 60_000])
def test_batches_of_sorted_data_are_as_mixed_as_random_ones(n_rows):
    batches = orders(n_rows, range(20))[:, : n_rows // 32 * 32].reshape(-1, 32)
    in_first_half = (batches < n_rows // 2).sum(axis=1)
    assert 0.8 < in_first_half.var() / (32 / 4) < 1.2


def test_the_order_changes_with_the_epoch_and_the_seed():
    first, later = orders(1000, [0, 1])
    assert (first == later).sum() < 10
    assert (first == orders(1000, [0], seed=1)[0]).sum() < 10


@pytest.mark.parametrize("n_rows", [50, 1000, 2**31 - 1, 2**33 + 5])
def test_any_backend_finds_a_batchs_rows_alone_and_without_overflow(n_rows, backend):
    positions, seed, epoch = np.arange(n_rows - 40, n_rows), 2**32 - 1, 7
    exact = shuffled(
        positions.astype(object), Deck.of(n_rows), seed, epoch, xp=np
    )  # Python's integers.

    positions, seed, epoch = (backend.asarray(a, "int64") for a in (positions, seed, epoch))
    rows = to_numpy(shuffled(positions, Deck.of(n_rows), seed, epoch, xp=backend.xp)).tolist()

    assert rows == exact.tolist()
    assert len({row for row in rows if 0 <= row < n_rows}) == 40
