"""Dropout's masks behave like fair, independent coins, and are the same everywhere."""

import copy

import numpy as np
import pytest

from tests.engines.jobs import run
from tests.helpers import (
    REFERENCE,
    assert_all_close,
    assert_close,
    assert_same_bits,
    central_differences,
    classifier,
    parameters,
    problem,
    with_biases,
)
from xpmlp import MLP, SGD, Adam
from xpmlp.backend import NUMPY, to_numpy
from xpmlp.maths.layers.base import Context
from xpmlp.maths.layers.dropout import Dropout
from xpmlp.maths.random import StepRandom

ROWS, UNITS = 600, 500


def drop(rate, x, random):
    context = Context(random.xp, training=True, random=random)
    return Dropout(rate).forward(x, {}, context, xp=random.xp)[0]


def dropped(rate=0.5, layer=1, t=0, seed=7, backend=NUMPY):
    """What is left of a matrix of ones."""
    counters = map(backend.asarray, (np.int64(seed), np.int64(t), np.arange(ROWS)))
    ones = backend.asarray(np.ones((ROWS, UNITS)))
    return to_numpy(drop(rate, ones, StepRandom(backend.xp, *counters, layer)))


def coins(**options):
    """A mask of rate one half, as -1 and 1."""
    return dropped(**options) - 1


@pytest.mark.parametrize("rate", [0.001, 0.1, 0.5, 0.9, 0.999])
def test_units_are_zeroed_at_the_rate_and_the_rest_are_scaled_to_make_up(rate):
    y = dropped(rate)
    assert np.unique(y).tolist() == [0, 1 / (1 - rate)]
    assert abs(np.mean(y == 0) - rate) < 4 * np.sqrt(rate * (1 - rate) / y.size)


@pytest.mark.parametrize("axis", [0, 1], ids=["units", "rows"])
def test_every_unit_and_row_has_its_own_fair_coins(axis):
    lines = np.moveaxis(coins(), axis, 1)
    n = lines.shape[1]
    # For independent coins, each of these is close to a standard normal.
    totals = lines.sum(axis=1) / np.sqrt(n)
    pairs = (lines @ lines.T)[np.triu_indices(len(lines), 1)] / np.sqrt(n)

    assert 0.88 < totals.std() < 1.12
    assert 0.98 < pairs.std() < 1.02
    assert np.abs(pairs).max() < 5.5


@pytest.mark.parametrize(
    "other", [{"layer": 2}, {"t": 1}, {"t": 2**20}, {"seed": 8}, {"seed": 6, "t": 1}], ids=str
)
def test_another_layer_step_or_seed_has_an_unrelated_mask(other):
    # Every pair of rows, so that the same rows in another order would show.
    pairs = coins() @ coins(**other).T / np.sqrt(UNITS)
    assert abs(np.trace(pairs)) / np.sqrt(ROWS) < 4
    assert np.abs(pairs).max() < 5.5


def test_every_backend_drops_the_same_units(backend):
    options = {"rate": 0.7, "t": 2**33 + 5, "seed": 2**32 - 1}
    assert_same_bits([dropped(**options, backend=backend)], [dropped(**options)])


@pytest.mark.parametrize("rate", [1e-12, 0.3, 0.7])
def test_the_compiled_engine_drops_the_same_units(rate):
    def program(values, batch, *, xp):
        random = StepRandom(xp, values["seed"], values["t"], batch.positions, 1)
        return {"y": drop(rate, batch.rows_of(values["x"]), random)}

    pytest.importorskip("llvmlite")
    state = {"t": np.asarray(2**33 + 5), "seed": np.asarray(2**32 - 1)}
    y = run(program, {"x": np.ones((ROWS, UNITS))}, state, engine="compiled", batch_size=77)["y"]
    assert_same_bits([y], [dropped(rate, **state)])


def test_gradients_through_dropout_match_central_differences():
    options = {"dropout": [0.3, 0.5], "dtype": "float64", "seed": 0, **REFERENCE}
    net, (x, y) = with_biases(MLP([5, 7, 6, 3], ["tanh", "silu", "softmax"], **options)), problem()
    step = copy.copy(net).backprop(x, y)  # Each copy draws the same masks.

    arrays = [*net.weights, *net.biases, x]
    slopes = [central_differences(lambda: copy.copy(net).backprop(x, y).loss, w) for w in arrays]
    assert_all_close([*step.dw, *step.db, step.dx], slopes, 1e-6)


def test_each_rate_acts_on_its_own_hidden_layer_and_never_on_the_input():
    net = MLP([5, 300, 300, 3], ["tanh"] * 3, dropout=[0.0, 0.8], seed=0)
    step = net.backprop(*problem("reals"))
    shares = [np.mean(gradient == 0) for gradient in (step.dx, *step.da)]
    assert shares == [0, 0, pytest.approx(0.8, abs=0.02), 0]


def test_dropout_is_off_in_prediction_and_validation(where):
    (x, y), outcomes = problem(), []
    for rate in 0.5, 0.0:
        net = classifier(dropout=rate, **where)
        history = net.fit(x, y, optimizer=SGD(0.0), epochs=1, validation_data=(x, y))
        unaffected = [net.predict(x), *net.hidden_activations(x), history.validation_loss]
        outcomes.append((history.loss, unaffected))

    assert outcomes[0][0] != outcomes[1][0]
    assert_same_bits(outcomes[0][1], outcomes[1][1])


def test_each_step_of_a_fit_has_a_new_mask(where):
    history = classifier(dropout=0.5, **where).fit(*problem(), optimizer=SGD(0.0), epochs=9)
    assert len(set(history.loss)) == 9


@pytest.mark.parametrize("in_halves", [False, True])
def test_a_loop_of_ones_own_equals_a_full_batch_fit(in_halves, where):
    (x, y), optimizer = problem("reals"), Adam(0.01)
    own, fitted = (MLP([5, 7, 3], dropout=0.4, dtype="float64", seed=0, **where) for _ in range(2))
    for _ in range(5):
        step = own.forward(x) if in_halves else own.backprop(x, y)
        step = own.backward(step, (step.a[-1] - y) / len(x)) if in_halves else step
        own.update(step, optimizer)
    history = fitted.fit(x, y, optimizer=optimizer, epochs=5, batch_size=None)

    assert_all_close(parameters(own), parameters(fitted), 1e-12)
    if not in_halves:
        assert_close(step.loss, history.loss[-1], 1e-12)


@pytest.mark.parametrize("dropout", [1.0, -0.1, float("nan"), "0.5", [0.1, 0.2], [1.0], []])
def test_a_bad_rate_is_refused(dropout):
    with pytest.raises(ValueError, match="dropout"):
        classifier(dropout=dropout)
