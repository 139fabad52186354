"""A compiled step follows every change to what it reads, and traces again only when it must."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xpmlp
from tests.helpers import REFERENCE, assert_all_close, assert_close, classifier, parameters, problem
from xpmlp import MLP, SGD, Adam, EngineError, EngineWarning
from xpmlp.compiler.numbers import Arithmetic
from xpmlp.engines import traces, trees

X, Y = problem()
GAIN, TABLE, SETTINGS = 1.0, np.ones(3), SimpleNamespace(gains=[1.0])


class Scaled(xpmlp.Activation):
    """Multiplies by whatever `gain` finds."""

    shared = 1.0

    def __init__(self, gain):
        self.gain, self.own, self.array = gain, 1.0, np.ones(3)

    def forward(self, z, *, xp):
        return z * self.gain(self)

    def backward(self, dy, z, y, *, xp):
        return dy * self.gain(self)


def helper():
    return GAIN


def closure():
    gain = 1.0

    def change(g, patch):
        nonlocal gain
        gain = 2.0

    return lambda g: gain, change


def change_global(name, value):
    return lambda g, patch: patch.setitem(globals(), name, value)


CHANGES = {
    "attribute": (lambda g: g.own, lambda g, patch: setattr(g, "own", 2.0)),
    "attribute, to an int": (lambda g: g.own, lambda g, patch: setattr(g, "own", 2)),
    "branch": (lambda g: 2.0 if g.own > 5 else 1.0, lambda g, patch: setattr(g, "own", 9.0)),
    "class": (lambda g: g.shared, lambda g, patch: patch.setattr(Scaled, "shared", 2.0)),
    "shadowed": (lambda g: g.shared, lambda g, patch: setattr(g, "shared", 2.0)),
    "global": (lambda g: GAIN, change_global("GAIN", 2.0)),
    "global of a helper": (lambda g: helper(), change_global("GAIN", 2.0)),
    "helper": (lambda g: helper(), change_global("helper", lambda: 2.0)),
    "list": (lambda g: SETTINGS.gains[0], lambda g, patch: patch.setattr(SETTINGS, "gains", [2.0])),
    "array, in place": (lambda g: g.array, lambda g, patch: g.array.fill(2)),
    "global array": (lambda g: TABLE, change_global("TABLE", np.full(3, 2.0))),
    "closure": None,
}


@pytest.fixture
def tracings(monkeypatch):
    pytest.importorskip("llvmlite")
    made, trace = [], traces._trace
    monkeypatch.setattr(traces, "_trace", lambda *given: made.append(given) or trace(*given))
    return made


@pytest.mark.parametrize("name", CHANGES)
def test_a_formula_never_goes_stale(name, tracings, monkeypatch):
    gain, change = CHANGES[name] or closure()
    net = MLP([5, 3], [g := Scaled(gain)], dtype="float64", engine="compiled", seed=0)
    before, _ = net.predict(X), net.forward(X)
    del tracings[:]
    assert_close(net.predict(X), before, 0)
    assert not tracings

    change(g, monkeypatch)

    assert_all_close([net.predict(X), net.forward(X).a[-1]], [2 * before] * 2, 1e-15)


def test_new_numbers_and_row_counts_need_no_new_trace_and_are_obeyed(tracings):
    def fitted(rate, l2, dropout, rows, **where):
        net = classifier(l2=l2, dropout=dropout, dtype="float64", **where)
        optimizer = Adam(rate, eps=rate / 100, weight_decay=l2)
        net.fit(X[:rows], Y[:rows], optimizer=optimizer, epochs=2, batch_size=8)
        return parameters(net)

    fitted(0.01, 0.1, 0.5, 22, engine="compiled")
    del tracings[:]
    numbers = 0.03, 0.2, 0.25, 15
    assert_all_close(fitted(*numbers, engine="compiled"), fitted(*numbers, **REFERENCE), 1e-12)
    assert not tracings


class Forgetful(xpmlp.Optimizer):
    def __init__(self):
        self.v = {}

    def update(self, w, dw, slots, t, parameter, *, xp):
        v = self.v[parameter.name] = 0.9 * self.v.get(parameter.name, 0.0) - 0.1 * dw
        return w + v, {}


class Noisy(xpmlp.Optimizer):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def update(self, w, dw, slots, t, parameter, *, xp):
        return w - 0.1 * dw + 0.01 * self.rng.standard_normal(w.shape), {}


class Counting(xpmlp.Optimizer):
    calls = 0

    def update(self, w, dw, slots, t, parameter, *, xp):
        self.calls += 1
        return w - dw / (9 + self.calls), {}


@pytest.mark.parametrize("kind", [Forgetful, Noisy, Counting])
def test_a_formula_that_changes_itself_or_draws_means_what_it_says(kind, tracings):
    fit = partial(MLP.fit, x=X, y=Y, epochs=3, batch_size=8)
    xpmlp.engines._say_once.cache_clear()
    with pytest.warns(EngineWarning, match="changes its own attributes"):
        fit(net := classifier(), optimizer=kind())
    fit(expected := classifier(**REFERENCE), optimizer=kind())
    assert_all_close(parameters(net), parameters(expected), 0)
    with pytest.raises(EngineError, match="changes its own attributes"):
        fit(classifier(engine="compiled"), optimizer=kind())


class Stubborn(xpmlp.Activation):
    def forward(self, z, *, xp):
        return z / float(xp.max(xp.abs(z)))

    def backward(self, dy, z, y, *, xp):
        return dy


CALLS = {
    "predict": lambda net, step: net.predict(X[:1]),
    "hidden_activations": lambda net, step: net.hidden_activations(X),
    "input_gradients": lambda net, step: net.input_gradients(X),
    "forward": lambda net, step: net.forward(X),
    "backprop": lambda net, step: net.backprop(X, X),
    "backward": lambda net, step: net.backward(step, X),
    "update": lambda net, step: net.update(step, Counting()),
    "fit": lambda net, step: net.fit(X, X, optimizer=SGD()),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_compiled_engine_never_runs_anything_uncompiled(name, tracings):
    net = MLP([5, 5, 5], [Stubborn(), "identity"], engine="reference")
    step, net.engine = net.backprop(X, X), "compiled"
    with pytest.raises(EngineError, match="cannot compile"):
        CALLS[name](net, step)


NUMBERS = st.floats(0.01, 100)


@given(st.tuples(NUMBERS, NUMBERS), st.tuples(NUMBERS, NUMBERS))
def test_arithmetic_is_replayed_exactly_or_not_at_all(old, new):
    def formula(a, b):
        return (1 - a) / b + 2 * a**0.5 if a > b else -abs(a - b) // 3

    arithmetic = Arithmetic(old)
    place, values = formula(*arithmetic.inputs).place, arithmetic.replay(new)
    assert (values and values[place]) == (
        formula(*new) if (old[0] > old[1]) == (new[0] > new[1]) else None
    )


TREES = st.recursive(
    st.none() | st.integers(0, 9).map(np.int64),
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text("ab", min_size=1), inner)
    ),
)


@given(TREES)
def test_a_tree_is_rebuilt_from_its_arrays(tree):
    doubled = {path: 2 * x for path, x in trees.flatten(tree, "t").items()}
    places, expected = (
        {k: i for i, k in enumerate(doubled)},
        trees.map_arrays(lambda x: 2 * x, tree),
    )
    assert trees.rebuild(tree, doubled, "t") == expected
    assert trees.assembler(tree, places, "t")([*doubled.values()]) == expected
