"""Many networks on one card share its launches, and each still ends as its own fit would."""

import copy
import os
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import xpmlp
from tests.helpers import CUDA, assert_same_bits, classifier, parameters, problem, row_weights
from xpmlp import MLP, SGD, Adam
from xpmlp.engines import pacing
from xpmlp.engines.cuda import build, methods, queue
from xpmlp.training import in_step

X, Y = problem()
FOLDS = [np.arange(i % 3, 22 - i % 4) for i in range(18)]


@pytest.fixture
def _quick_card(monkeypatch):
    """Work that a GPU would finish at once must not look slow enough to show progress for."""
    for module in pacing, queue:
        monkeypatch.setattr(module, "perf_counter", lambda: 0.0)


@pytest.fixture(params=["resident", "phases"])
def _either_way(request, monkeypatch):
    monkeypatch.setattr(build, "is_small", lambda *_: request.param == "resident")
    build.build.cache_clear()
    yield
    build.build.cache_clear()


def totals(card, action):
    with card.counting() as counts:
        action()
    kinds = "launches", "graphs", "waits", "uploads", "downloads", "copies"
    return {kind: getattr(counts, kind) for kind in kinds}


def assert_as_their_own_fits(nets, x, y, rows=None, held=None, s=None, own=(), **shared):
    """`own` has a dict of arguments for each network."""
    twins, lists = copy.deepcopy(nets), {k: [one[k] for one in own] for k in (own or [{}])[0]}
    given = {"rows": rows, "validation_rows": held, "sample_weight": s}
    histories = xpmlp.fit_many(nets, x, y, **given, **lists, **shared)
    for i, twin in enumerate(twins):
        mine, options = slice(None) if rows is None else rows[i], own[i] if own else {}
        if held is not None:
            options["validation_data"] = tuple(a[held[i]] for a in (x, y, s) if a is not None)
        weights = None if s is None else s[mine]
        assert (
            twin.fit(x[mine], y[mine], sample_weight=weights, **options, **shared) == histories[i]
        )
        assert_same_bits(parameters(nets[i]), parameters(twin))
        assert_same_bits(nets[i].optimizer_state.values(), twin.optimizer_state.values())
    return histories


@pytest.mark.usefixtures("_quick_card", "_either_way")
@pytest.mark.parametrize("home", ["cupy", "auto"])
@pytest.mark.parametrize("watched", [False, True])
def test_the_hosts_work_does_not_grow_with_the_networks(watched, home, software_card, cupy):
    x, y = cupy.asarray(X), cupy.asarray(Y)

    def work(n):
        nets = [classifier(seed=i, l2=0.1 + i, backend=home, engine="compiled") for i in range(n)]
        options = {"optimizer": [Adam(0.1 / (1 + i)) for i in range(n)], "batch_size": 16}
        if watched:
            options |= {"rows": FOLDS[:n], "validation_rows": [[0, i] for i in range(n)]}
            options |= {"patience": 9, "snapshots": 2, "callbacks": [lambda net, history: None]}
            options["sample_weight"] = row_weights()
        fit = totals(software_card, lambda: xpmlp.fit_many(nets, x, y, epochs=2, **options))
        return fit, totals(software_card, lambda: xpmlp.predict_many(nets, x))

    assert work(9) == work(13)  # CuPy stacks up to eight arrays one by one.


@pytest.mark.usefixtures("_quick_card")
def test_an_epoch_of_all_the_networks_is_one_launch_and_allocates_nothing(software_card):
    def counted(epochs, **options):
        nets = [classifier(seed=i, **CUDA) for i in range(3)]
        with software_card.counting() as counts:
            xpmlp.fit_many(nets, X, Y, epochs=epochs, batch_size=16, **options)
        return np.array([counts.launches, counts.waits, counts.allocated_bytes])

    def added_by_an_epoch(**options):
        counted(4, **options)
        return (counted(4, **options) - counted(3, **options)).tolist()

    assert added_by_an_epoch() == [0, 0, 0]
    assert added_by_an_epoch(callbacks=[lambda net, history: None]) == [1, 1, 0]
    assert added_by_an_epoch(validation_data=(X, Y)) == [3, 0, 0]
    assert added_by_an_epoch(validation_data=(X, Y), patience=9) == [4, 1, 0]


@pytest.mark.usefixtures("_either_way")
@settings(
    max_examples=4,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.lists(st.integers(0, 21), min_size=9, max_size=30), min_size=2, max_size=3))
def test_any_rows_give_the_bits_of_a_fit_on_a_copy_of_them(lists):
    rows, nets = [*map(np.array, lists)], [classifier(seed=len(x), **CUDA) for x in lists]
    own = [{"epochs": 1 + x[0] % 3, "optimizer": Adam(0.01 * (1 + x[1]))} for x in lists]
    held, options = [x[:4] for x in rows], {"batch_size": 8, "class_weight": "balanced"}
    assert_as_their_own_fits(nets, X, Y, rows, held, row_weights(), own, **options)


def test_the_data_is_held_once(software_card, cupy):
    x, y = problem(rows=2**12)
    nets, rows = [classifier(**CUDA) for _ in range(6)], [np.arange(i, len(x)) for i in range(6)]
    with software_card.counting() as counts, cupy.cuda.using_allocator(None):
        xpmlp.fit_many(nets, np.tile(x, (8, 1)), np.tile(y, 8), rows=rows, epochs=0)
    assert 8 * x.nbytes < counts.allocated_bytes < 8 * x.nbytes + 6 * x.nbytes


def test_a_bad_value_matters_only_in_a_row_that_is_read():
    x, nets = np.where(np.arange(22)[:, None] == 21, np.nan, X), [classifier(**CUDA) for _ in "ab"]
    assert_as_their_own_fits(nets, x, Y, [np.arange(9), np.arange(21)], epochs=1)
    with pytest.raises(ValueError, match=r"x\[21, 0\] is nan"):
        xpmlp.fit_many(nets, x, Y)


def test_a_bad_weight_on_the_card_is_refused_before_any_training():
    nets = [classifier(**CUDA) for _ in range(3)]
    nets[2].biases[0][1] = np.inf
    with pytest.raises(ValueError, match=r"biases\[0\]\[1\] is inf"):
        xpmlp.fit_many(nets, X, Y)
    assert [net.optimizer_state for net in nets] == [None] * 3


def test_networks_that_cannot_share_go_alone_and_keep_their_places(monkeypatch):
    monkeypatch.setattr(methods.ChooseMethods, "is_wide", lambda self, node: node.cols == 9)
    wide = MLP([5, 9, 3], loss="cross_entropy", seed=0, **CUDA)
    others = classifier(backend="cupy", engine="reference"), classifier(backend="numpy")
    nets = [classifier(**CUDA), wide, *others, classifier(seed=1, **CUDA)]
    assert_as_their_own_fits(nets, X, Y, FOLDS[:5], epochs=2)
    assert_same_bits(xpmlp.predict_many(nets, X), [net.predict(X) for net in nets])
    build.build.cache_clear()


def test_sparse_rows_are_shared_too():
    x = pytest.importorskip("scipy.sparse").csr_array(X * (X > 0))
    nets = [classifier(seed=i, **CUDA) for i in range(2)]
    for rows in None, FOLDS[:2]:
        assert_as_their_own_fits(nets, x, Y, rows, epochs=1)
    assert_same_bits(xpmlp.predict_many(nets, x), [net.predict(x) for net in nets])


def test_a_checkpoint_of_picked_rows_resumes_in_a_fit_of_their_copy(tmp_path):
    nets, paths = [classifier(**CUDA) for _ in "ab"], [tmp_path / name for name in "ab"]
    xpmlp.fit_many(nets, X, Y, rows=FOLDS[:2], epochs=1, checkpoint=paths)
    resumed = xpmlp.load(paths[1]).to("cupy")
    assert len(resumed.fit(X[FOLDS[1]], Y[FOLDS[1]], epochs=2, resume=True).loss) == 2


def test_too_many_for_the_card_go_in_turns(monkeypatch):
    turns, rounds = [], in_step._rounds
    monkeypatch.setattr(in_step, "room_on", lambda card: 15_000)
    monkeypatch.setattr(in_step, "_rounds", lambda x, q: turns.append(len(x)) or rounds(x, q))
    nets = [classifier(seed=i, **CUDA) for i in range(7)]
    assert_as_their_own_fits(nets, X, Y, epochs=1)
    assert (sum(turns), 1 < max(turns) < 7) == (7, True)
    monkeypatch.setattr(in_step, "room_on", lambda card: 5_000)
    assert_same_bits(xpmlp.predict_many(nets, X), [net.predict(X) for net in nets])


def test_the_turns_fit_a_card_that_is_nearly_full(software_card, cupy):
    x, y = problem(rows=2**14)
    nets, rows = [classifier(**CUDA) for _ in range(40)], [np.arange(len(x))] * 40
    xpmlp.fit_many(nets[:1], x, y, rows=rows[:1], epochs=0)
    cupy.get_default_memory_pool().free_all_blocks()
    free, total = cupy.cuda.runtime.memGetInfo()
    with software_card.with_memory(total - free + 2**22):  # Their row numbers alone take 5 MiB.
        histories = xpmlp.fit_many(nets, x, y, rows=rows, epochs=0)
    assert [history.engine for history in histories] == ["compiled"] * 40


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal")
def test_after_ctrl_c_each_network_has_its_whole_epochs_and_one_that_diverged_none():
    def interrupt(net, history):
        if len(history.loss) == 2:
            os.kill(os.getpid(), signal.SIGINT)

    nets, twin = [classifier(**CUDA) for _ in range(3)], classifier(**CUDA)
    optimizers, callbacks = [SGD(), SGD(), SGD(1e300)], [[lambda *_: None], [interrupt], []]
    with pytest.raises(KeyboardInterrupt):
        xpmlp.fit_many(nets, X, Y, optimizer=optimizers, epochs=10**9, callbacks=callbacks)
    assert_same_bits(parameters(nets[2]), parameters(twin))
    twin.fit(X, Y, optimizer=SGD(), epochs=2)
    for net in nets[:2]:
        assert_same_bits(parameters(net), parameters(twin))


def test_callbacks_may_read_and_edit_their_own_and_other_networks():
    def halve(net, history):
        net.weights[0] *= 0.5
        seen.append(int(nets[0].optimizer_state["t"]))

    seen, nets = [], [classifier(seed=i, **CUDA) for i in range(2)]
    assert_as_their_own_fits(nets, X, Y, held=FOLDS[:2], epochs=2, callbacks=[halve])
    assert seen[:4] == [1, 1, 2, 2]


def test_predict_many_refuses_what_predict_does():
    with pytest.raises(ValueError, match=r"x\[0, 0\] is nan"):
        xpmlp.predict_many([classifier(**CUDA) for _ in "ab"], X * np.nan)
