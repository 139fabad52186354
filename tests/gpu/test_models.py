"""A model on a card: which engine and card it gets, running out of memory, and leaving it."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import xpmlp
from tests.gpu.cases import CASES, COMPILED
from tests.helpers import assert_all_close, assert_close, assert_same_bits, classifier, problem

WITHOUT_CUPY = """
import pickle, sys
sys.modules["cupy"] = None
net, x = pickle.load(sys.stdin.buffer)
if net.backend != "auto":  # One that was asked for by name never falls back.
    net.to("numpy")
pickle.dump(net.predict(x), sys.stdout.buffer)
"""


def test_auto_is_the_reference_engine_and_says_so_once():
    xpmlp.engines._say_once.cache_clear()
    with pytest.warns(xpmlp.EngineWarning, match='engine="compiled"') as said:
        histories = [classifier(backend="cupy").fit(*problem(), epochs=1) for _ in range(2)]
    assert (len(said), [history.engine for history in histories]) == (1, ["reference"] * 2)


def test_a_second_card_is_used_and_does_not_become_the_current_one(cupy, runs):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two cards")
    on_second = CASES["library"].trained(backend="cupy:1", engine="compiled")
    assert (runs[0]._arena.device.id, cupy.cuda.Device().id) == (1, 0)
    assert_all_close(on_second, CASES["library"].trained(**COMPILED), 1e-4)


@pytest.mark.parametrize("engine", ["reference", "compiled"])
def test_running_out_of_memory_says_how_much_was_needed_and_what_to_change(engine, cupy):
    x, y = problem(rows=2**16)
    net = xpmlp.MLP([5, 2**12, 2**8, 3], loss="cross_entropy", backend="cupy", engine=engine)
    before, pool = [w.get() for w in net.weights], cupy.cuda.MemoryPool()
    pool.set_limit(2**28)  # Filling the card would fail whatever else is running on it.
    with cupy.cuda.using_allocator(pool.malloc):
        with pytest.raises(MemoryError, match=r"GiB free.*allocating [\d,]+ bytes.*batch_size"):
            net.fit(x, y, epochs=1, batch_size=None)
        assert_same_bits(net.weights, before)
        net.fit(x[:512], y[:512], epochs=1, batch_size=256)


@pytest.mark.parametrize("backend", ["auto", "cupy"])
def test_a_pickled_model_predicts_where_cupy_cannot_be_imported(backend, cupy):
    x, y = problem()
    net = classifier(backend=backend, engine="compiled")
    assert net.fit(cupy.asarray(x), cupy.asarray(y), epochs=2).backend == "cupy:0"
    command, root = [sys.executable, "-c", WITHOUT_CUPY], Path(xpmlp.__file__).parents[1]
    output = subprocess.check_output(command, input=pickle.dumps((net, x)), cwd=root)
    assert_close(pickle.loads(output), net.predict(cupy.asarray(x)), 1e-5)
