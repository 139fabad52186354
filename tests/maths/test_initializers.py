"""Starting weights."""

import math

import numpy as np
import pytest

from tests.helpers import assert_close, assert_same_bits, classifier, parameters
from xpmlp import MLP


@pytest.mark.parametrize(
    ("init", "variance", "kurtosis"),
    [
        ("he", 2 / 400, 3),
        ("lecun", 1 / 400, 3),
        ("glorot", 2 / 650, 1.8),
        ("small_normal", 1e-4, 3),
    ],
)
def test_weights_have_the_stated_distribution_and_biases_are_zero(init, variance, kurtosis):
    w, b = parameters(MLP([400, 250], init=init, dtype="float64", seed=0))

    assert abs(w.mean()) < 4 * math.sqrt(variance / w.size)
    assert_close(w.var(), variance, 0.02)
    assert_close(np.mean(w**4) / w.var() ** 2, kurtosis, 0.03)
    assert b.tolist() == [0.0] * 250


@pytest.mark.parametrize(
    ("activation", "init"),
    [("relu", "he"), ("gelu", "he"), ("selu", "lecun"), ("tanh", "glorot"), ("softmax", "glorot")],
)
def test_the_default_suits_the_activation(activation, init):
    default, named = (MLP([6, 4], [activation], init=choice, seed=0) for choice in (None, init))
    assert_same_bits(default.weights, named.weights)


def test_one_seed_gives_the_same_weights_on_every_backend_and_in_either_dtype(backend):
    expected = [w.astype(np.float32) for w in classifier(dtype="float64").weights]
    assert_same_bits(classifier(backend=backend).weights, expected)


@pytest.mark.parametrize("seeds", [(0, 1), (None, None)])
def test_another_seed_or_none_gives_other_weights(seeds):
    first, second = (classifier(seed=seed).weights[0] for seed in seeds)
    assert (abs(first - second) > 0).all()
