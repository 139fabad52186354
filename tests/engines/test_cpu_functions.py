"""Single calls read the caller's arrays in place, and decline any that are not as expected."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engines.jobs import fenced
from tests.helpers import assert_all_close, assert_close, assert_same_bits, parameters
from xpmlp import MLP, SGD, Adam, DivergenceError, RMSprop
from xpmlp.engines.cpu import engine
from xpmlp.engines.spares import SPARES
from xpmlp.training.parameters import Parameters
from xpmlp.training.steps import Predict

pytestmark = pytest.mark.usefixtures("guarded")

WIDTHS = st.sampled_from([1, 2, 3, 4, 5, 16, 17, 70, 130])


def twins(sizes=(5, 7, 3), **options):
    options = {"seed": 0, "dtype": "float64", **options}
    return [MLP(sizes, engine=name, **options) for name in ("compiled", "reference")]


def rows(n=4, width=5):
    return np.random.default_rng(0).normal(size=(n, width))


def fence(net):
    net.weights, net.biases = [*map(fenced, net.weights)], [*map(fenced, net.biases)]
    net.norms = {name: fenced(array) for name, array in net.norms.items()}


def one_step(net, x, optimizer):
    cache = net.forward(x)
    step = net.backward(cache, fenced(np.cos(cache.a[-1])))
    net.update(step, optimizer)
    return [
        *step.z,
        *step.a,
        *step.dz,
        *step.da,
        *step.dw,
        step.dx,
        *net.weights,
        *net.norms.values(),
    ]


@settings(max_examples=12)
@given(
    st.lists(WIDTHS, min_size=2, max_size=4),
    st.sampled_from([1, 2, 3, 9, 50]),
    st.sampled_from([{}, {"dropout": 0.3, "normalization": "layer"}, {"normalization": "batch"}]),
    st.sampled_from([SGD(0.1, 0.9), Adam(eps=0.1, clip_norm=1.0, ema=0.9), RMSprop(eps=0.1)]),
)
def test_any_network_matches_the_reference_and_reads_nothing_beyond_an_array(
    cpu, sizes, n_rows, options, optimizer
):
    net, reference = twins(sizes, activations=["tanh"] * (len(sizes) - 1), **options)
    x = fenced(rows(n_rows, sizes[0]))
    for _ in range(2):
        fence(net)
        found = [net.predict(x), *one_step(net, x, optimizer)]
        expected = [reference.predict(x), *one_step(reference, x, optimizer)]
        for a, b in zip(found, expected, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_small_tile_of_dot_products_is_right(cpu, dtype):
    for n_rows, n_outputs in product([1, 2, 3], [1, 2, 3, 4, 5, 7, 9]):
        nets, x = twins([333, n_outputs], dtype=dtype), rows(n_rows, 333)
        fence(nets[0])
        assert_close(*(net.predict(x) for net in nets), 1e-4)
        nets = twins([n_outputs, 333], dtype=dtype)
        assert_close(*(net.backprop(rows(n_rows, n_outputs), x).dx for net in nets), 1e-4)


def test_one_function_serves_a_similar_number_of_rows_and_no_more():
    nets = twins(normalization="batch")
    for n_rows in 40, 33, 38, 40:
        x = fenced(rows(n_rows))
        found, expected = ([net.predict(x), *one_step(net, x, SGD(0.1))] for net in nets)
        for a, b in zip(found, expected, strict=True):
            np.testing.assert_allclose(a, b, atol=1e-12, strict=True)
    [(key, constants, *_)] = {
        x.key: x for x in nets[0]._steps[Predict]._shortcuts.values()
    }.values()
    function, state = SPARES.kept[key], (*nets[0].weights, *nets[0].biases, *nets[0].norms.values())
    assert [function((rows(n), *state), constants) is None for n in (0, 1, 41)] == [
        True,
        False,
        True,
    ]


def test_threads_give_the_same_bits(eager_threads):
    nets = [MLP([150, 130, 3], seed=0, engine="compiled", n_threads=n) for n in (1, 3)]
    for n_rows in 1, 40:
        x = rows(n_rows, 150).astype(np.float32)
        assert_same_bits(*([net.predict(x), *one_step(net, x, Adam())] for net in nets))


def test_a_loop_is_checked_in_python_only_at_first_and_a_new_rate_compiles_nothing(monkeypatch):
    net, _ = twins(dropout=0.1, normalization="batch")
    for _ in range(2):
        one_step(net, rows(), Adam()), net.predict(rows())
    monkeypatch.delattr(Parameters, "checked")
    monkeypatch.delattr(engine.CpuEngine, "function")
    before = net.weights[0]
    one_step(net, rows(), Adam(0.0)), net.predict(rows())
    assert_same_bits([net.weights[0]], [before])


def test_a_loop_that_keeps_changing_its_numbers_compiles_nothing_more(monkeypatch):
    nets = twins()
    for i in range(12):
        found, expected = (one_step(net, rows(), SGD(0.1, 0.5 + i / 100)) for net in nets)
        monkeypatch.setattr(engine.CpuEngine, "function", None)
    assert_close(found[-1], expected[-1], 1e-12)


EDITS = {
    "in place": lambda net: net.weights[0][0].fill(0.5),
    "an item": lambda net: net.biases.__setitem__(1, np.ones(3)),
    "a list": lambda net: setattr(net, "weights", [2 * w for w in net.weights]),
    "to a list": lambda net: net.biases.__setitem__(1, [1, 2, 3]),
    "dtype": lambda net: net.biases.__setitem__(1, np.arange(3)),
    "byte order": lambda net: net.biases.__setitem__(1, np.arange(3, dtype=">f8")),
    "layout": lambda net: net.weights.__setitem__(0, np.asfortranarray(net.weights[0])),
    "strides": lambda net: net.biases.__setitem__(1, np.arange(6.0)[::2]),
    "order": lambda net: setattr(net, "norms", dict(reversed(net.norms.items()))),
}


@pytest.mark.parametrize("edit", EDITS)
def test_any_edit_between_calls_is_seen(edit):
    nets = twins(normalization="layer")
    for net in nets:
        net.predict(rows())
        EDITS[edit](net)
    for _ in range(2):
        assert_close(*(net.predict(rows()) for net in nets), 1e-12)


@pytest.mark.parametrize("n_rows", [4, 3000])
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e300])
def test_a_bad_input_is_named_on_a_later_call_too(n_rows, value):
    net, x = twins(dtype="float32")[0], rows(n_rows)
    net.weights[0][:] = 1  # So relu would hide a negative infinity.
    net.predict(x)
    x[-1, 2] = value
    with pytest.raises(ValueError, match=rf"x\[{n_rows - 1}, 2\] is"):
        net.predict(x)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda net: net.biases[0].fill(-np.inf), r"biases\[0\]"),
        (lambda net: net.norms["variance[0]"].fill(np.inf), r"variance\[0\]"),
        (lambda net: net.weights.__setitem__(0, np.ones((7, 5))), "shape"),
        (lambda net: net.weights.__setitem__(0, np.ones((5, 7, 1))), "shape"),
        (lambda net: net.weights.__setitem__(0, None), "None"),
        (lambda net: net.weights.pop(), "has 1 arrays"),
        (lambda net: setattr(net, "engine", "steam"), "engine"),
    ],
)
@pytest.mark.parametrize("method", ["predict", "forward"])
def test_a_bad_model_is_named_on_a_later_call_too(method, edit, message):
    net, _ = twins(normalization="batch")
    getattr(net, method)(rows())
    edit(net)
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(net, method)(rows())


def test_a_later_update_that_diverges_changes_nothing():
    net, _ = twins()
    for _ in range(2):
        one_step(net, rows(), Adam())
    before, step = copy.deepcopy(net), net.backprop(rows(), rows(4, 3))
    step.dw[1][0, 0] = 1e200  # Only its square overflows.
    with pytest.raises(DivergenceError):
        net.update(step, Adam())
    assert_same_bits(one_step(net, rows(), Adam()), one_step(before, rows(), Adam()))


def test_results_are_new_arrays_and_a_used_model_can_be_pickled():
    net, _ = twins()
    first = net.predict(rows())
    kept = first.copy()
    net.predict(2 * rows())
    assert_same_bits([first, pickle.loads(pickle.dumps(net)).predict(rows())], [kept, kept])


def test_many_threads_can_call_at_once():
    net, inputs = twins()[0], [i * rows() for i in range(400)]
    with ThreadPoolExecutor(8) as pool:
        assert_same_bits(list(pool.map(net.predict, inputs)), [net.predict(x) for x in inputs])


def test_a_fit_that_is_undone_leaves_no_function_of_the_layers_that_it_froze():
    def freeze_and_ruin(net, history):
        net.frozen = [0]
        one_step(net, rows(), SGD(0.1))
        net.weights[1].fill(1e200)

    nets = twins()
    for net in nets:
        one_step(net, rows(), SGD(0.1))
    nets = [copy.deepcopy(net) for net in nets]
    for net in nets:
        with pytest.raises(DivergenceError):
            net.fit(rows(), rows(4, 3), optimizer=SGD(), callbacks=[freeze_and_ruin])
        one_step(net, rows(), SGD(0.1))
    assert_close(*(net.weights[0] for net in nets), 1e-12)


@pytest.mark.parametrize("normalization", [None, "layer", "batch"])
def test_gradients_can_be_added_up_and_scaled_in_place(normalization):
    nets = twins([5, 7, 7, 3], normalization=normalization, residual=True, dropout=0.2)
    for net, _ in product(nets, range(3)):
        total, more = net.backprop(rows(), rows(4, 3)), net.backprop(rows(1), rows(1, 3))
        for a, b in zip(*([*s.dw, *s.db, *s.dnorms.values()] for s in (total, more)), strict=True):
            b *= 0.25
            a += b
        net.update(total, SGD(0.1, 0.9))
    assert_all_close(*map(parameters, nets), 1e-10)


FORKS = """
import os, sys, numpy as np, xpmlp
net, x = xpmlp.MLP([784, 512, 10], seed=0, engine="compiled", n_threads=2), np.ones((64, 784))
expected = net.predict(x)
for _ in range(10 * hasattr(os, "fork")):
    net.predict(x)
    if not (child := os.fork()):
        sys.exit(int((net.predict(x) != expected).any()))
    assert os.waitpid(child, 0)[1] == 0
net.predict(x)
"""


def test_a_process_can_fork_or_end_while_helpers_linger():
    subprocess.run([sys.executable, "-c", FORKS], check=True, timeout=120)
