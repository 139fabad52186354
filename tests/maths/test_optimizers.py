"""The update rules, against scikit-learn's and against their definitions."""

import numpy as np
import pytest

from tests.helpers import assert_close
from xpmlp import SGD, Adam, AdamW
from xpmlp.maths.descent import descend
from xpmlp.maths.layers.base import Parameter
from xpmlp.maths.optimizers import OptimizerState

START, *GRADIENTS = np.random.default_rng(0).normal(size=(31, 4, 3))


def moved(optimizer, gradients, backend, dtype="float64", start=START, **factors):
    """Where the optimizer takes `start`."""
    p = Parameter("w", start.shape, **factors)
    slots = {slot: {"w": backend.asarray(0 * start, dtype)} for slot in optimizer.slots}
    values = {"w": backend.asarray(start, dtype)}
    state = OptimizerState(None, backend.asarray(np.int64(0)), slots, {})
    for dw in gradients:
        given = {"w": backend.asarray(dw, dtype)}
        values, state = descend(optimizer, (p,), values, given, state, xp=backend.xp)
    assert values["w"].dtype == getattr(backend.xp, dtype)
    return values["w"]


@pytest.mark.parametrize(
    ("ours", "name", "options"),
    [
        (SGD(0.1), "SGDOptimizer", {"momentum": 0.0, "nesterov": False}),
        (SGD(0.1, 0.9), "SGDOptimizer", {"momentum": 0.9, "nesterov": False}),
        (SGD(0.1, 0.9, nesterov=True), "SGDOptimizer", {"momentum": 0.9, "nesterov": True}),
        (Adam(0.1), "AdamOptimizer", {}),
        (Adam(0.1, 0.5, 0.8, 0.1), "AdamOptimizer", {"beta_1": 0.5, "beta_2": 0.8, "epsilon": 0.1}),
        (Adam(0.1, 0.0, 0.0), "AdamOptimizer", {"beta_1": 0.0, "beta_2": 0.0}),
    ],
)
def test_updates_match_scikit_learn(ours, name, options, backend):
    module = pytest.importorskip("sklearn.neural_network._stochastic_optimizers")
    w = START.copy()
    theirs = getattr(module, name)([w], learning_rate_init=0.1, **options)
    for dw in GRADIENTS:
        theirs.update_params([w], [dw])

    assert_close(moved(ours, GRADIENTS, backend), w, 1e-12)


def test_adamw_shrinks_weights_apart_from_the_gradient(backend):
    adam = moved(Adam(0.1), GRADIENTS[:1], backend)
    expected = adam - backend.asarray(0.1 * 0.5 * START)
    assert_close(moved(AdamW(0.1, weight_decay=0.5), GRADIENTS[:1], backend), expected, 1e-14)


def test_adams_first_step_is_the_learning_rate_even_in_float32(backend):
    w = moved(Adam(0.1, eps=1e-30), GRADIENTS[:1], backend, "float32", start=0 * START)
    assert_close(w, -0.1 * np.sign(GRADIENTS[0]), 1e-6)


def test_the_smallest_eps_leaves_a_weight_with_no_gradient_alone(backend):
    w = moved(Adam(eps=1e-37), [0 * START], backend, "float32")
    assert_close(w, START.astype(np.float32), 0.0)


@pytest.mark.parametrize("kind", [SGD, Adam, AdamW])
def test_a_parameters_rate_multiplies_the_learning_rate(kind, backend):
    expected = moved(kind(0.05), GRADIENTS, backend)
    assert_close(moved(kind(0.1), GRADIENTS, backend, rate=0.5), expected, 1e-14)


def test_a_parameter_can_be_spared_weight_decay(backend):
    expected = moved(Adam(), GRADIENTS, backend)
    assert_close(moved(AdamW(), GRADIENTS, backend, decay=0.0), expected, 0.0)


def test_a_frozen_parameter_stays_put(backend):
    assert_close(moved(AdamW(), GRADIENTS, backend, frozen=True), START, 0.0)


def test_a_numpy_scalar_as_a_setting_does_not_widen_float32(backend):
    w = moved(SGD(np.float64(0.1), np.float64(0.9)), GRADIENTS, backend, "float32")
    assert_close(w, moved(SGD(0.1, 0.9), GRADIENTS, backend, "float32"), 0.0)


@pytest.mark.parametrize(
    ("momentum", "nesterov", "expected"), [(0, False, 1.33), (0.5, False, 1.28), (0.5, True, 1.16)]
)
def test_sgd_decays_the_weight_and_not_its_velocity(momentum, nesterov, expected, backend):
    # Each step keeps 0.9 of w, then takes off 0.1 and 0.2; 0.1 and 0.25; or 0.15 and 0.325.
    optimizer, one = SGD(0.1, momentum, nesterov, weight_decay=1.0), np.ones((1, 1))
    assert_close(moved(optimizer, [one, 2 * one], backend, start=2 * one), expected * one, 1e-15)
