"""The first layers for tables against central differences."""

import numpy as np
import pytest

from xpmlp.maths.embeddings import Gated, Grouped
from xpmlp.maths.layers import Context, Parameter

W, B = Parameter("w", (5, 4)), Parameter("b", (4,))
GATED = Gated(W, B, Parameter("g", (5, 1)))
GROUPED = Grouped(W, B, Parameter("sources", (5, 1)), Parameter("owners", (4,)))


def drawn():
    rng = np.random.default_rng(0)
    shapes = {"x": (3, 5), "dz": (3, 4), "w": (5, 4), "b": (4,), "g": (5, 1)}
    groups = {"sources": np.array([[0], [0], [1], [0], [1]]), "owners": np.array([0, 0, 1, 1])}
    return groups | {name: rng.normal(size=shape) for name, shape in shapes.items()}


@pytest.mark.parametrize(("layer", "names"), [(GATED, "xwbg"), (GROUPED, "xwb")])
def test_backward_matches_central_differences(layer, names):
    values = drawn()

    def loss(name, step):
        moved = values | {name: values[name] + step}
        return np.sum(layer.forward(moved["x"], Context(np, moved)).y * values["dz"])

    context = Context(np, values)
    back = layer.backward(values["dz"], layer.forward(values["x"], context), context, need_dx=True)
    for name in names:
        found = back.dx if name == "x" else back.gradients[name]
        steps = 1e-6 * np.eye(found.size).reshape(-1, *found.shape)
        slopes = [(loss(name, step) - loss(name, -step)) / 2e-6 for step in steps]
        np.testing.assert_allclose(found.ravel(), slopes, atol=1e-7)


def test_an_input_reaches_only_its_own_group():
    values = drawn()
    z = GROUPED.forward(np.eye(5), Context(np, values)).y - values["b"]
    np.testing.assert_array_equal(z != 0, values["sources"] == values["owners"])
