"""Work that cannot fit is refused before it starts, and data is not copied without need."""

import tracemalloc

import numpy as np
import pytest

from tests.helpers import REFERENCE, assert_same_bits, parameters, problem
from xpmlp import MLP, SGD
from xpmlp.backend import NUMPY
from xpmlp.data import checks
from xpmlp.training import limits


def test_a_network_too_large_for_memory_is_refused_with_its_sizes():
    with pytest.raises(MemoryError, match=r"sizes=\[10000000, 10000000\].*GiB.*narrower"):
        MLP([10**7, 10**7])


@pytest.mark.parametrize(
    ("rows", "limit", "message"),
    [(22, 200_000, "Training 9,003 parameters.*plain SGD"), (500, 10**6, "batch_size=500")],
)
def test_training_that_cannot_fit_is_refused_and_its_cure_works(rows, limit, message, monkeypatch):
    monkeypatch.setattr(limits, "memory_bytes", lambda: limit)
    (x, y), net = problem("reals", rows), MLP([5, 1000, 3], seed=0, **REFERENCE)
    before = parameters(net)

    with pytest.raises(MemoryError, match=message):
        net.fit(x, y, batch_size=None)

    assert_same_bits(parameters(net), before)
    assert len(net.fit(x, y, optimizer=SGD(1e-4), epochs=1, batch_size=8).loss) == 1


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_contiguous_input_is_neither_copied_nor_widened(dtype):
    x, y = np.ones((4000, 1000), dtype), np.zeros(4000)
    net = MLP([1000, 1], seed=0, **REFERENCE)

    tracemalloc.start()
    try:
        net.fit(x, y, epochs=1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < x.size / 4


def test_input_stored_by_columns_is_rearranged_once_and_not_at_every_step():
    x, y = problem("reals")
    data = checks.dataset(MLP([5, 3])._network, NUMPY, np.asfortranarray(x), np.asfortranarray(y))
    assert [array.flags.c_contiguous for array in data.values()] == [True, True]
