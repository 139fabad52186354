"""Layers inside layers."""

import numpy as np

from tests.helpers import assert_close, central_differences
from xpmlp.maths.activations import Tanh
from xpmlp.maths.layers.base import Context
from xpmlp.maths.layers.containers import Sequential
from xpmlp.maths.layers.dense import Activate, Dense
from xpmlp.maths.layout import lay_out


def passes(layer, values, x, dy, need_dx=True):
    """The layer's y, its dx, and its gradients by the network's names."""
    [place] = lay_out([layer], x.shape[1]).root.inner
    p, gradients = place.arrays(values), {}
    y, saved = layer.forward(x, p, Context(np, place, need_dx=need_dx), xp=np)
    dx, dp = layer.backward(dy, saved, p, xp=np)
    place.add_gradients(dp, gradients)
    return y, dx, gradients


def test_sequences_nest():
    block, rng = Sequential((Dense(4), Activate(Tanh()))), np.random.default_rng(0)
    layer = Sequential((block, Sequential((Dense(2),))))
    values = {p.name: rng.normal(size=p.shape) for p in lay_out([layer], 3).parameters}
    x, dy = rng.normal(size=(5, 3)), rng.normal(size=(5, 2))

    _, dx, gradients = passes(layer, values, x, dy)

    assert len(gradients) == 4
    for name, array in {**values, "x": x}.items():
        slopes = central_differences(lambda: (dy * passes(layer, values, x, dy)[0]).sum(), array)
        assert_close({**gradients, "x": dx}[name], slopes, 1e-6)


def test_the_gradient_of_the_input_is_computed_only_on_request():
    layer, x = Sequential((Dense(3), Dense(3))), np.ones((2, 3))
    values = {p.name: np.ones(p.shape) for p in lay_out([layer], 3).parameters}

    _, dx, gradients = passes(layer, values, x, x, need_dx=False)

    assert dx is None
    assert gradients["biases[0]"].tolist() == [6, 6, 6]
