"""What the estimators ask of a trainer: given orders, batch weight sums, a rate that changes."""

from dataclasses import replace

import numpy as np
import pytest

from tests.helpers import assert_all_close, problem, row_weights
from xpmlp import SGD
from xpmlp.data.sources import MOST_ORDERS_AHEAD, ArraySource
from xpmlp.engines import Launcher
from xpmlp.engines.pacing import finish
from xpmlp.engines.step import CompiledStep
from xpmlp.maths.architecture import Architecture
from xpmlp.training.loop import training
from xpmlp.training.state import RandomState, TrainState
from xpmlp.training.steps import Train
from xpmlp.training.trainer import Trainer


def train(trainer, epochs, hooks=()):
    finish(training(trainer, epochs, hooks))


def assert_follows_a_plain_loop(launcher):
    """A weighted ridge regression, for more epochs than the queue of orders has room for."""
    (x, y), s, move = problem("reals"), row_weights()[:, None], launcher.backend.asarray
    rng, plan = np.random.default_rng(0), [(0.05, 2 * MOST_ORDERS_AHEAD), (0.01, 2)]
    orders = [rng.permutation(22) for _, epochs in plan for _ in range(epochs)]
    w, b = rng.normal(size=(5, 3)), rng.normal(size=3)
    network = replace(Architecture([5, 3], l2=0.3, dtype="float64").network(), by_weight=True)
    data = {"x": move(x), "y": move(y), "sample_weight": move(s)}
    trainer = Trainer(
        CompiledStep(Train(network, SGD(1.0))),
        TrainState({"weights[0]": move(w), "biases[0]": move(b)}, None, RandomState(0)),
        ArraySource(data, 8, iter(orders).__next__),
        launcher,
    )
    for rate, epochs in plan:
        trainer.switch_to(CompiledStep(Train(network, SGD(rate))))
        train(trainer, trainer.epochs + epochs)

    rates = [rate for rate, epochs in plan for _ in range(epochs)]
    for rate, order in zip(rates, orders, strict=True):
        for rows in np.split(order, [8, 16]):
            errors, step = s[rows] * (x[rows] @ w + b - y[rows]), rate / s[rows].sum()
            w, b = w - step * (x[rows].T @ errors + 0.3 * w), b - step * errors.sum(axis=0)
    assert trainer.history.engine == launcher.engine
    assert_all_close(trainer.state().parameters.values(), [w, b], 1e-12)


@pytest.mark.parametrize("n_threads", [1, 3])
def test_given_orders_weight_sums_and_a_changed_rate_follow_a_plain_loop(n_threads, where):
    assert_follows_a_plain_loop(Launcher(where["backend"], where["engine"], n_threads))
