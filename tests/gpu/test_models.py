"""A model on a card: which engine and card it gets, running out of memory, and leaving it."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xpmlp
from tests.helpers import (
    CUDA,
    REFERENCE,
    assert_all_close,
    assert_close,
    assert_same_bits,
    classifier,
    parameters,
    problem,
)
from xpmlp.trial import CASES

WITHOUT_CUPY = """
import pickle, sys
sys.modules["cupy"] = None
net, x = pickle.load(sys.stdin.buffer)
if net.backend != "auto":  # One that was asked for by name never falls back.
    net.to("numpy")
pickle.dump(net.predict(x), sys.stdout.buffer)
"""


@pytest.mark.parametrize("card", ["named", "given"])
def test_auto_is_the_cuda_engine(card, cupy):
    net = classifier(backend="cupy" if card == "named" else "auto")
    history = net.fit(*map(cupy.asarray if card == "given" else np.asarray, problem()), epochs=1)
    assert (history.backend, history.engine) == ("cupy:0", "compiled")


def test_optdigits_is_learnt_as_on_numpy(data_folder):
    train, test = (
        np.loadtxt(data_folder / "optdigits" / f"optdigits.{part}", int, delimiter=",")
        for part in ("tra", "tes")
    )
    options = {"activations": ["tanh", "softmax"], "input_scale": 1 / 16, "seed": 0}
    net, expected = (
        xpmlp.MLP([64, 32, 10], **options, **x) for x in ({"backend": "cupy"}, REFERENCE)
    )
    histories = [
        x.fit(train[:, :-1], train[:, -1], optimizer=xpmlp.Adam(0.01), epochs=10)
        for x in (net, expected)
    ]

    assert histories[0].engine == "compiled"
    assert_all_close(parameters(net), parameters(expected), 1e-4)
    assert (net.classify(test[:, :-1]) == test[:, -1]).mean() > 0.95


def test_a_second_card_is_used_and_does_not_become_the_current_one(cupy, runs):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two cards")
    on_second = CASES["library"].trained(backend="cupy:1", engine="compiled")
    assert (runs[0]._arena.device.id, cupy.cuda.Device().id) == (1, 0)
    assert_all_close(on_second, CASES["library"].trained(**CUDA), 1e-4)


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
