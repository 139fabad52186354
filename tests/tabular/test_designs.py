"""The designs' networks become plain ones, and their optimizer follows its equations."""

import numpy as np
import pytest

from xpmlp.estimators.tabular.designs import DESIGNS, as_plain
from xpmlp.estimators.tabular.ensemble import without_output
from xpmlp.estimators.tabular.optimizer import ScheduleFree
from xpmlp.layers import Parameter


@pytest.mark.parametrize("design", DESIGNS)
def test_a_trained_network_computes_what_its_plain_one_does(design, where):
    x, sources = np.random.default_rng(0).normal(size=(40, 6)), np.array([0, 0, 1, 2, 1])
    net = design.net(6, sources, np.zeros(1), "identity", seed=0, **where)
    net.fit(x, x[:, 0], optimizer=ScheduleFree(0.01, 0.1), epochs=2)
    plain = without_output(*as_plain(net))
    np.testing.assert_allclose(plain.predict(x[:, :5]), net.predict(x), atol=1e-5)


def test_the_optimizer_follows_its_three_sequences():
    rng, adam = np.random.default_rng(0), ScheduleFree(0.1, 0.3)
    w = x = z = rng.normal(size=(2, 3))
    slots, v = {"v": 0 * w, "d": 0 * w}, 0
    for t in np.arange(1.0, 20):
        dw, between = rng.normal(size=w.shape), (1 - adam.beta) * z + adam.beta * x
        np.testing.assert_allclose(w, between, atol=1e-5)
        v = adam.beta2 * v + (1 - adam.beta2) * dw**2
        z = z - 0.1 * (dw / np.sqrt(v / (1 - adam.beta2**t)) + 0.3 * between)
        x = x + adam.power / (t + adam.power - 1) * (z - x)
        w, slots = adam.update(w, dw, slots, t, Parameter("weights[0]", w.shape), xp=np)
