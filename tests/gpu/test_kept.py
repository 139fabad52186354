"""A repeated call captures no graph anew, and what is kept for it harms no other."""

import gc
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xpmlp
from tests.helpers import CUDA, assert_same_bits, classifier, parameters, problem
from xpmlp.data.checks import first_nonfinite
from xpmlp.engines import pacing, spares
from xpmlp.engines.cuda import build, methods
from xpmlp.engines.cuda.launches import Kernels, Workspace

X, Y = problem(rows=32)
ADAM = xpmlp.Adam()


@pytest.fixture(autouse=True)
def _in_phases_on_a_quick_card(monkeypatch):
    monkeypatch.setattr(pacing, "perf_counter", lambda: 0.0)
    monkeypatch.setattr(build, "is_small", lambda *_: False)
    build.build.cache_clear()
    gc.collect()
    gc.disable()  # A full collection gives up what is kept.
    yield
    gc.enable()
    build.build.cache_clear()


@pytest.fixture
def captures(cupy, monkeypatch):
    made = []

    class Stream(cupy.cuda.Stream):
        def begin_capture(self):
            made.append(self)
            super().begin_capture()

    monkeypatch.setattr(cupy.cuda, "Stream", Stream)
    return made


def kept():
    return [x for x in spares.SPARES.kept.values() if isinstance(x, Workspace)]


def trained(**options):
    net = classifier(**CUDA | options)
    net.fit(X, Y, epochs=2, batch_size=8)
    return parameters(net)


@xpmlp.compile
def learn(net, optimizer, x, y, *, xp):
    step = net.backprop(x, y)
    net.update(step, optimizer)
    return step.loss


CALLS = {
    "fit": (lambda net, x, y: net.fit(x, y, epochs=2, batch_size=8), 12, 4),
    "windows": (lambda net, x, y: net.fit([(x.get(), y.get())], epochs=1, batch_size=8), 9, 9),
    "predict": (lambda net, x, y: net.predict(x), 1, 1),
    "step": (lambda net, x, y: learn(net, ADAM, x, y), 1, 1),
    "repeat": (lambda net, x, y: learn.repeat(5, net, ADAM, x, y), 4, 5),
}
"""Each with the most launches and waits that it may take, its checks on the data included."""


@pytest.mark.parametrize("name", CALLS)
def test_a_call_on_other_rows_replays_the_kept_graphs(
    name, captures, software_card, cupy, monkeypatch
):
    monkeypatch.setattr(methods.ChooseMethods, "is_wide", lambda self, node: name == "predict")
    (call, most_launches, most_waits), net, twin = (
        CALLS[name],
        classifier(**CUDA),
        classifier(**CUDA),
    )
    batches = [[*map(cupy.asarray, problem(rows=32, seed=seed))] for seed in range(5)]
    for batch in batches[:-1]:
        call(net, *batch)
    captures.clear()
    with software_card.counting() as counts:
        result = call(net, *batches[-1])

    assert (captures, counts.graphs > 0, counts.allocated_bytes) == ([], True, 0)
    assert counts.launches <= most_launches
    assert counts.waits <= most_waits
    for batch in batches:
        spares.SPARES.drop(Workspace)
        expected = call(twin, *batch)
    assert_same_bits(parameters(net), parameters(twin))
    assert expected == result if "loss" in dir(result) else (expected == result).all()


def test_a_repeated_step_still_checks_its_arrays_and_answers_in_their_kind(cupy):
    net, x, y = classifier(**CUDA), cupy.asarray(X), cupy.asarray(Y)
    kinds = [type(learn(net, ADAM, *batch)) for batch in [(x, y)] * 3 + [(X, Y)] * 2]
    assert kinds == [cupy.ndarray] * 3 + [np.ndarray] * 2
    with pytest.raises(ValueError, match="is nan"):
        learn(net, ADAM, x * np.nan, y)
    net.weights[0] = net.weights[0][:2]
    with pytest.raises(ValueError, match=r"weights\[0\] has shape"):
        learn(net, ADAM, x, y)


def test_steps_that_differ_only_in_a_captured_array_keep_their_own(cupy):
    def scaling(factors):
        return xpmlp.compile(lambda net, x, *, xp: net.predict(x) * xp.asarray(factors))

    net, x, factors = classifier(**CUDA), cupy.asarray(X), np.float32([[1, 2, 3], [4, 5, 6]])
    steps = [scaling(row.copy()) for row in factors]
    for step, row in [*zip(steps, factors, strict=True)] * 2:
        assert_same_bits([step(net, x)], [net.predict(X) * row])


def test_kept_graphs_serve_another_number_of_rows(captures):
    for _ in range(3):
        trained()
    captures.clear()
    nets, (x, y) = [classifier(**CUDA) for _ in "ab"], problem(rows=27, seed=1)
    nets[0].fit(x, y, epochs=2, batch_size=8)
    assert not captures
    spares.SPARES.drop(Workspace)
    nets[1].fit(x, y, epochs=2, batch_size=8)
    assert_same_bits(*map(parameters, nets))


def test_each_stream_and_card_keeps_its_own(cupy):
    def on_own_stream(_):
        with cupy.cuda.Stream(non_blocking=True):
            return [trained() for _ in range(3)]

    expected = trained()
    with ThreadPoolExecutor(2) as pool:
        results = [x for three in pool.map(on_own_stream, range(2)) for x in three]
    cards = range(min(cupy.cuda.runtime.getDeviceCount(), 2))
    for result in results + [trained(backend=f"cupy:{card}") for card in cards]:
        assert_same_bits(result, expected)
    assert len(kept()) == 2 + len(cards)


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal")
def test_a_signal_handler_never_finds_a_state_half_launched(monkeypatch):
    def signalled(*arguments):
        os.kill(os.getpid(), signal.SIGUSR1)
        launch(*arguments)

    net, seen, launch = classifier(**CUDA), [], Kernels.launch
    monkeypatch.setattr(Kernels, "launch", signalled)
    usual = signal.signal(signal.SIGUSR1, lambda *_: seen.append(parameters(net)))
    try:
        net.fit(X, Y, epochs=2, batch_size=8)
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert_same_bits(seen[-1], parameters(net))


def test_what_is_kept_counts_against_the_one_limit(monkeypatch):
    trained()
    [space] = kept()
    assert space.size >= space.arena.nbytes
    monkeypatch.setattr(spares, "MOST_BYTES", space.size)
    trained()
    assert not kept()


def test_what_is_kept_is_given_up_when_anyone_finds_the_card_full(software_card, cupy, monkeypatch):
    monkeypatch.setattr(methods.ChooseMethods, "is_wide", lambda self, node: True)
    trained()
    [size] = [space.size for space in kept()]
    cupy.get_default_memory_pool().free_all_blocks()
    free, total = cupy.cuda.runtime.memGetInfo()
    with software_card.with_memory(total - free + size // 2):
        assert cupy.empty(3 * size // 4, "uint8").size
    assert not kept()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [1, 513, 9001])
def test_one_launch_finds_any_value_that_is_not_finite(size, dtype, gpu, software_card, cupy):
    classifier(**CUDA).predict(X)
    extremes = np.resize([np.finfo(dtype).max, -np.finfo(dtype).max, 1 + 255 * 2**-29], size)
    arrays = {"a": cupy.full(3, -1), "b": cupy.asarray(extremes, dtype), "c": cupy.zeros(0)}
    with software_card.counting() as counts:
        assert first_nonfinite(arrays, gpu) is None
    assert (counts.launches, counts.waits) == (1, 1)
    for place, bad in (0, np.nan), (size // 2, np.inf), (size - 1, -np.inf):
        spoilt = arrays["b"].copy()
        spoilt[place] = bad
        assert first_nonfinite(arrays | {"b": spoilt}, gpu) == "b"
