"""What a network of layers allows beyond what `MLP` builds."""

import numpy as np

from tests.helpers import assert_close, central_differences
from xpmlp.maths.activations import Tanh
from xpmlp.maths.layers import Activate, Context, Dense, Parameter, Sequential


def dense(name, inputs, outputs):
    return Dense(Parameter(f"{name}.w", (inputs, outputs)), Parameter(f"{name}.b", (outputs,)))


def test_sequences_nest():
    block = Sequential((dense("first", 3, 4), Activate(Tanh())))
    layer, rng = Sequential((block, Sequential((dense("second", 4, 2),)))), np.random.default_rng(0)
    context = Context(np, {p.name: rng.normal(size=p.shape) for p in layer.parameters})
    x, dy = rng.normal(size=(5, 3)), rng.normal(size=(5, 2))

    back = layer.backward(dy, layer.forward(x, context), context, need_dx=True)

    assert len(back.gradients) == 4
    for name, array in {**context.values, "x": x}.items():
        slopes = central_differences(lambda: (dy * layer.forward(x, context).y).sum(), array)
        assert_close({**back.gradients, "x": back.dx}[name], slopes, 1e-6)


def test_the_gradient_of_the_input_is_computed_only_on_request():
    layer = Sequential((dense("first", 3, 3), dense("second", 3, 3)))
    context, x = Context(np, {p.name: np.ones(p.shape) for p in layer.parameters}), np.ones((2, 3))

    back = layer.backward(x, layer.forward(x, context), context, need_dx=False)

    assert back.dx is None
    assert back.gradients["first.b"].tolist() == [6, 6, 6]
