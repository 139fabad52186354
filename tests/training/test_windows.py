"""Arrays that are read a window at a time: memory maps, and host data that a GPU cannot hold."""

import re
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import (
    assert_close,
    assert_same_bits,
    parameters,
    peak_bytes,
    problem,
    row_weights,
)
from tests.training.streams import EVERYTHING, assert_same_fit, mapped, network
from xpmlp import MLP, SGD, Adam
from xpmlp.backend import NUMPY
from xpmlp.data import windows
from xpmlp.data.readers import Whole

X, Y = problem(rows=100)
IN_TURN = {"epochs": 2, "batch_size": 8, "shuffle": False}


@pytest.fixture
def small_windows(monkeypatch):
    """Of about 40 rows of `problem()`."""
    monkeypatch.setattr(windows, "WINDOW_BYTES", 2000)
    monkeypatch.setattr(windows, "BLOCKS", 12)


@given(st.integers(1, 3000), st.integers(1, 300), st.integers(1, 40), st.booleans())
def test_every_row_is_in_one_window_and_no_window_is_large(n_rows, room, blocks, shuffled):
    with patch.multiple(windows, WINDOW_BYTES=8 * room, BLOCKS=blocks, BLOCKS_A_CLASS=0):
        rng = np.random.default_rng(0) if shuffled else None
        found = list(windows.windows_of({"x": np.empty((n_rows, 1))}, rng))

    assert sorted(row for w in found for block in w for row in block) == list(range(n_rows))
    assert all(block for window in found for block in window)
    assert max(sum(map(len, window)) for window in found) <= room + min(room, blocks)


@pytest.mark.usefixtures("small_windows")
class TestWithSmallWindows:
    def test_a_map_trains_as_an_array_does_with_every_option(self, where, tmp_path):
        data = X, Y, row_weights(100)
        x, y, s = maps = [mapped(tmp_path / f"{i}.npy", a) for i, a in enumerate(data)]
        net, whole, options = network(**where), network(), IN_TURN | EVERYTHING
        history = net.fit(x, y, sample_weight=s, validation_data=maps, **options)
        expected = whole.fit(X, Y, sample_weight=data[2], validation_data=data, **options)

        assert_same_fit(net, history, whole, expected)
        assert_close(net.predict(x), whole.predict(X), 1e-12)

    @pytest.mark.parametrize(
        ("saved", "view"),
        [
            (X.astype(">f8"), ...),
            (X.astype(np.longdouble), ...),
            (np.asfortranarray(X), ...),
            (X[::-1], np.s_[::-1]),
            (np.hstack([X, X]), np.s_[:, 5:]),
        ],
    )
    def test_the_layout_of_a_file_changes_no_bit(self, saved, view, tmp_path):
        net, plain = network(), network()
        net.fit(np.asarray(mapped(tmp_path / "x.npy", saved))[view], Y, epochs=2)
        with patch.object(windows, "WINDOW_BYTES", 2000 * 48 // (5 * saved.itemsize + 8)):
            plain.fit(mapped(tmp_path / "plain.npy", X), Y, epochs=2)
        assert_same_bits(parameters(net), parameters(plain))

    def test_shuffling_keeps_rows_whole_and_changes_with_its_seed(self, tmp_path):
        x = mapped(tmp_path / "x.npy", np.arange(100.0)[:, None] * np.ones(5))
        source = Whole(MLP([5, 1])._network, NUMPY, [x, -np.arange(100.0)])
        orders = []
        for seed in 0, 1:
            rows = [np.hstack([*w.values()]) for w in source.windows(np.random.default_rng(seed))]
            assert len(rows) == 3
            rows = np.vstack(rows)
            assert (rows[:, :5] == -rows[:, 5:]).all()
            assert sorted(rows[:, 0]) == list(range(100))
            assert np.mean(np.diff(rows[:, 0]) == 1) < 0.15
            orders.append(rows[:, 0])
        assert np.mean(orders[0] == orders[1]) < 0.15

    @pytest.mark.parametrize("row", [0, 57, 99])
    def test_a_bad_value_is_reported_with_its_row(self, row, tmp_path):
        x = mapped(tmp_path / "x.npy", X, "r+")
        x[row, 3], net = 1e300, network(dtype="float32")
        for action in lambda: net.fit(x, Y), lambda: net.predict(x):
            with pytest.raises(ValueError, match=re.escape(f"x[{row}, 3] is 1e+300. Values must")):
                action()
        assert all(np.isfinite(array).all() for array in parameters(net))

    @pytest.mark.parametrize("mode", ["c", "r+"])
    def test_unsaved_edits_to_a_map_are_trained_on_and_kept(self, mode, tmp_path):
        x, net, whole = mapped(tmp_path / "x.npy", 0 * X, mode), network(), network()
        x[:] = X
        assert_same_fit(net, net.fit(x, Y, **IN_TURN), whole, whole.fit(X, Y, **IN_TURN))
        assert (x == X).all()

    def test_full_batch_descent_reads_a_map_where_it_lies(self, tmp_path):
        net, whole = network(), network()
        net.fit(mapped(tmp_path / "x.npy", X), Y, epochs=2, batch_size=None)
        whole.fit(X, Y, epochs=2, batch_size=None)
        assert_same_bits(parameters(net), parameters(whole))


def test_a_map_that_fits_one_window_trains_to_the_bits_of_an_array(tmp_path):
    net, whole = network(), network()
    net.fit(mapped(tmp_path / "x.npy", X), Y, epochs=2)
    whole.fit(X, Y, epochs=2)
    assert_same_bits(parameters(net), parameters(whole))


def test_a_file_sorted_by_class_trains_to_the_accuracy_of_shuffled_memory(monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    centres, y = rng.normal(size=(20, 16)), np.repeat(np.arange(20), 1000)
    x, x_test = centres[y] + 1.3 * rng.normal(size=(2, len(y), 16))
    file = mapped(tmp_path / "x.npy", x)
    monkeypatch.setattr(windows, "WINDOW_BYTES", x.nbytes // 16)
    monkeypatch.setattr(windows, "BLOCKS", 4)  # Far fewer than there are classes.

    def accuracy(rows, **options):
        net = MLP([16, 32, 20], loss="cross_entropy", seed=0, engine="reference")
        net.fit(rows, y, optimizer=Adam(3e-3), epochs=2, batch_size=64, **options)
        return np.mean(net.classify(x_test) == y)

    in_memory = accuracy(x)
    assert accuracy(file) > in_memory - 0.01
    assert accuracy(file, shuffle=False) < in_memory - 0.1


def test_ten_times_the_rows_take_no_more_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(windows, "WINDOW_BYTES", 2**19)
    monkeypatch.setattr(windows, "BLOCKS", 8)

    def peak(n_rows):
        shapes = {"x": (n_rows, 5), "y": (n_rows, 1), "s": n_rows}
        x, y, s = (mapped(tmp_path / f"{k}{n_rows}.npy", np.ones(v)) for k, v in shapes.items())
        net, options = MLP([5, 1], engine="reference"), {"epochs": 2, "batch_size": 1000}
        return peak_bytes(lambda: net.fit(x, y, sample_weight=s, optimizer=SGD(), **options))

    assert peak(460_000) < 1.2 * peak(46_000)  # Both fill their windows, of 9,362 rows.


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_pages_of_a_file_are_let_go(monkeypatch, tmp_path):
    def resident_kib():
        entry = Path("/proc/self/smaps").read_text().partition(str(tmp_path / "x.npy"))[2]
        return int(re.search(r"Rss:\s+(\d+)", entry)[1])

    monkeypatch.setattr(windows, "WINDOW_BYTES", 2**22)
    x = mapped(tmp_path / "x.npy", np.ones((4000, 1000)))
    MLP([1000, 1], engine="reference").fit(x, np.ones(4000), epochs=1, batch_size=500)
    assert resident_kib() < 100
    assert x.sum() == x.size
    assert resident_kib() > 30_000


@pytest.fixture
def small_gpu(gpu, small_windows, monkeypatch):
    """One that says it has room for `X` and no more."""
    monkeypatch.setattr(gpu.xp.cuda.runtime, "memGetInfo", lambda: (X.nbytes, 10 * X.nbytes))
    monkeypatch.setattr(gpu.xp, "get_default_memory_pool", gpu.xp.cuda.MemoryPool)
    return gpu


def test_host_data_that_a_gpu_cannot_hold_goes_through_two_pinned_buffers(small_gpu):
    assert windows.is_too_large(X, small_gpu)
    assert not windows.is_too_large(X[:60], small_gpu)

    runtime, addresses, uploaded = small_gpu.xp.cuda.runtime, set(), []
    for window in Whole(network()._network, small_gpu, [X]).windows():
        addresses.add(address := window["x"].ctypes.data)
        assert runtime.pointerGetAttributes(address).type == runtime.memoryTypeHost
        uploaded.append(windows.upload(window["x"], small_gpu).get())
    assert len(uploaded) > len(addresses) == 2
    assert (np.vstack(uploaded) == X).all()


@pytest.mark.parametrize("engine", ["reference", "compiled"])
def test_such_data_trains_as_it_does_whole(engine, small_gpu):
    """Windows go on a stream of their own, so the software card also looks for races here."""
    net, whole = network(backend=small_gpu, engine=engine), network()
    options = IN_TURN | {"validation_data": (X, Y)}
    assert_same_fit(net, net.fit(X, Y, **options), whole, whole.fit(X, Y, **options))
