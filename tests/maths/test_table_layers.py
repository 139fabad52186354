"""The first layers for tables against central differences."""

import numpy as np
import pytest

from tests.helpers import central_differences
from xpmlp.maths.layers.base import Context
from xpmlp.maths.layers.tables import Gated, Grouped


def drawn():
    rng = np.random.default_rng(0)
    shapes = {"x": (3, 5), "dz": (3, 4), "weights": (5, 4), "biases": (4,), "gates": (5, 1)}
    groups = {"sources": np.array([[0], [0], [1], [0], [1]]), "owners": np.array([0, 0, 1, 1])}
    return groups | {name: rng.normal(size=shape) for name, shape in shapes.items()}


@pytest.mark.parametrize(("layer", "more"), [(Gated(4), ["gates"]), (Grouped(4), [])])
def test_backward_matches_central_differences(layer, more):
    p = drawn()

    def forward():
        return layer.forward(p["x"], p, Context(np), xp=np)

    dx, gradients = layer.backward(p["dz"], forward()[1], p, xp=np)
    for name in "x", "weights", "biases", *more:
        slopes = central_differences(lambda: np.sum(forward()[0] * p["dz"]), p[name])
        np.testing.assert_allclose(dx if name == "x" else gradients[name], slopes, atol=1e-7)


def test_an_input_reaches_only_its_own_group():
    p = drawn()
    z, _ = Grouped(4).forward(np.eye(5), p, Context(np), xp=np)
    np.testing.assert_array_equal(z != p["biases"], p["sources"] == p["owners"])
