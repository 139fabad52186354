"""What a compiled run does to the process around it: memory, threads, and the processor's mode."""

import os
import signal
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.engines.jobs import advance, apply, run, start
from tests.helpers import assert_same_bits, classifier, parameters, peak_bytes, problem
from xpmlp import MLP, SGD, Adam
from xpmlp.backend import NUMPY
from xpmlp.compiler.plan import make_plan
from xpmlp.engines import Launcher, spares
from xpmlp.engines.cpu import build, driver, jit, threads
from xpmlp.engines.interface import Job
from xpmlp.maths.activations import LeakyReLU


@pytest.mark.parametrize("batch_size", [None, 64])
@pytest.mark.parametrize("hidden", [3, 32])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_the_input_is_not_copied_or_converted(dtype, hidden, batch_size):
    x, y = np.ones((40_000, 1_000), dtype), np.zeros(40_000)
    net = MLP([1_000, hidden, 1], input_scale=1 / 255, seed=0, engine="compiled", n_threads=2)

    def use():
        net.fit(x, y, epochs=1, batch_size=batch_size)
        net.predict(x)

    assert peak_bytes(use) < x.size / 2


def test_no_python_runs_and_nothing_is_allocated_for_a_step():
    def program(values, batch, *, xp):
        calls.append(xp)
        return {"total": values["total"] + xp.sum(batch.rows_of(values["x"]))}

    calls = []
    job = Job(program, {"x": np.ones((10, 3))}, {"total": np.zeros(())}, 10, 2)
    started = start(job, Launcher(NUMPY, "compiled"))

    assert peak_bytes(lambda: started.advance(10_000)) < 10_000
    assert (len(calls), started.state()["total"]) == (1, 2 * 10_000 * 6)


def test_offsets_are_64_bit():
    x = np.zeros((2**16 + 2, 2**16), np.uint8)  # Pages that are never touched take no memory.
    x[-1, -1] = 7

    def program(values, batch, *, xp):
        rows = xp.take(values["x"], batch.positions + (2**16 + 1), axis=0)
        return {"total": xp.sum(xp.astype(rows, xp.float32))}

    started = start(Job(program, {"x": x}, {}, len(x), 1), Launcher(NUMPY, "compiled"))
    assert advance(started, 1)["total"].tolist() == [7]


def test_denormals_are_flushed_inside_a_call_and_not_after_it():
    x = np.full((1, 4), 1e-30, np.float32)
    assert not apply(lambda xp, x: x * 1e-10, x).any()
    assert (x * np.float32(1e-10)).view(np.int32).all()


def test_new_settings_and_similar_widths_compile_nothing_new():
    def train(widths, rate, slope):
        x, y = problem("labels", 300, widths[0], widths[-1])
        net = MLP(widths, [LeakyReLU(slope), "softmax"], engine="compiled", seed=0)
        net.fit(x, y, optimizer=Adam(rate), epochs=1, batch_size=32)
        return len(jit._addresses)

    assert train([64, 128, 10], 1e-3, 0.01) == train([61, 125, 12], 0.9, 0.999)


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_helpers_end_by_themselves(eager_threads, monkeypatch):
    monkeypatch.setattr(threads, "_idle_crews", crews := defaultdict(list))
    before = set(os.listdir("/proc/self/task"))
    classifier(engine="compiled", n_threads=4).fit(*problem())
    assert crews[4]
    patience = time.monotonic() + 60
    while set(os.listdir("/proc/self/task")) - before and time.monotonic() < patience:
        time.sleep(0.01)
    assert set(os.listdir("/proc/self/task")) <= before


def test_the_leader_does_the_work_of_helpers_that_never_come(eager_threads, monkeypatch):
    helped, alone = (classifier(engine="compiled", n_threads=3) for _ in range(2))
    helped.fit(*problem())
    mailboxes = np.zeros((8, driver.MAILBOX_LENGTH), np.int64)
    mailboxes[:, driver.Mail.ALIVE] = 1  # So none is started.
    monkeypatch.setattr(threads, "_idle_crews", defaultdict(lambda: [mailboxes.ctypes.data]))
    alone.fit(*problem())
    assert mailboxes[1, driver.Mail.FRAME]
    assert_same_bits(parameters(alone), parameters(helped))


def test_many_threads_can_predict_at_once(eager_threads):
    net, inputs = classifier(engine="compiled"), [problem(seed=i)[0] for i in range(40)]
    with ThreadPoolExecutor(8) as pool:
        assert_same_bits(list(pool.map(net.predict, inputs)), [net.predict(x) for x in inputs])


def test_ctrl_c_gives_up_a_long_step_and_leaves_the_state_whole():
    def program(values, batch, *, xp):
        x = batch.rows_of(values["x"]) * values["v"]
        for _ in range(60):
            x = xp.tanh(x @ values["w"])
        return {"v": values["v"] + xp.sum(x, axis=0)}

    # One step is 10^14 multiply-adds: it would never end by itself.
    state = {"w": np.eye(512, dtype=np.float32), "v": np.ones(512, np.float32)}
    n_rows = 6 * 10**6
    job = Job(program, {"x": np.ones((n_rows, 1), np.float32)}, state, n_rows, n_rows)
    started = start(job, Launcher(NUMPY, "compiled"))

    # It comes on another thread, and wakes no other, as on Windows.
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        started.advance(1)

    assert started.steps == 0
    assert (started.state()["v"] == 1).all()


@pytest.mark.parametrize(("width", "n_rows", "last"), [(64, 256, True), (4096, 3000, False)])
def test_long_products_stay_out_of_the_last_phase_which_ctrl_c_cannot_stop(
    width, n_rows, last, monkeypatch
):
    class Planned(Exception):
        pass

    def stop_at_the_plan(stores):
        raise Planned(make_plan(stores))

    monkeypatch.setattr(build, "make_plan", stop_at_the_plan)
    monkeypatch.setattr(build, "split_sums", lambda stores, *_: stores)  # It moves small ones.
    net = MLP([width] * 3, init="small_normal", seed=0, engine="compiled")
    x = np.zeros((n_rows, width), np.uint8)
    with pytest.raises(Planned) as planned:
        net.fit(x, x, optimizer=SGD(0.123), batch_size=None)

    last_phase = planned.value.args[0].phases[-1]
    assert any(node.op == "outer" for stage in last_phase for node in stage.nodes) == last


@pytest.mark.parametrize("data", [np.ones((9, 3)), np.ones(10)])
def test_data_of_the_wrong_shape_never_reaches_a_kernel(data):
    with pytest.raises(ValueError, match="not a matrix of 10 rows"):
        run(SGD, {"x": np.ones((10, 3)), "y": data}, engine="compiled")


@pytest.mark.parametrize("method", ["fit", "backprop"])
def test_finished_calls_leave_only_so_much_memory_behind(method, monkeypatch):
    monkeypatch.setattr(spares, "MOST_BYTES", 2**22)
    spares.SPARES.kept.clear()
    nets = [MLP([40, width, 1], engine="compiled") for width in (3000, 3100, 3200, 30_000)]
    for net in nets:
        getattr(net, method)(np.ones((8, 40)), np.ones(8))
        net.predict(np.ones((8, 40)))
        assert 0 < sum(spare.size for spare in spares.SPARES.kept.values()) <= 2**22
