"""What the estimators ask of a session: given orders, batch weight sums, a rate that changes."""

from dataclasses import replace

import numpy as np
import pytest

from tests.helpers import assert_all_close, problem, row_weights
from xpmlp import SGD
from xpmlp.engines import Launcher
from xpmlp.training.architecture import Architecture
from xpmlp.training.session import MOST_ORDERS_AHEAD, Descent, Session
from xpmlp.training.state import Memory


def assert_follows_a_plain_loop(launcher):
    """A weighted ridge regression, for more epochs than the queue of orders has room for."""
    (x, y), s, move = problem("reals"), row_weights()[:, None], launcher.backend.asarray
    rng, plan = np.random.default_rng(0), [(0.05, 2 * MOST_ORDERS_AHEAD), (0.01, 2)]
    orders = [rng.permutation(22) for _, epochs in plan for _ in range(epochs)]
    w, b = rng.normal(size=(5, 3)), rng.normal(size=3)
    session = Session(
        replace(Architecture([5, 3], l2=0.3, dtype="float64").network(), by_weight=True),
        {"weights[0]": move(w), "biases[0]": move(b)},
        Memory(seed=0),
        {"x": move(x), "y": move(y), "sample_weight": move(s)},
        Descent(SGD(1.0), 8, shuffle=iter(orders).__next__, rate=1.0),
        launcher,
    )
    for rate, epochs in plan:
        session.set_rate(rate)
        session.train(epochs)

    rates = [rate for rate, epochs in plan for _ in range(epochs)]
    for rate, order in zip(rates, orders, strict=True):
        for rows in np.split(order, [8, 16]):
            errors, step = s[rows] * (x[rows] @ w + b - y[rows]), rate / s[rows].sum()
            w, b = w - step * (x[rows].T @ errors + 0.3 * w), b - step * errors.sum(axis=0)
    assert session.engine == launcher.engine
    assert_all_close(session.parameters().values(), [w, b], 1e-12)


@pytest.mark.parametrize("n_threads", [1, 3])
def test_given_orders_weight_sums_and_a_changed_rate_follow_a_plain_loop(n_threads, where):
    assert_follows_a_plain_loop(Launcher(where["backend"], where["engine"], n_threads))
