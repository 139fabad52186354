"""Each loss on its own, and where the output saturates."""

import math

import numpy as np
import pytest

from tests.helpers import assert_close, central_differences, problem
from xpmlp import MLP
from xpmlp.maths.losses import LOSSES, Huber, Quantile


def linear(activation, loss, outputs, **options):
    """A network whose z is its input."""
    net = MLP([outputs, outputs], [activation], loss=loss, **options)
    net.weights = [np.eye(outputs)]
    return net


@pytest.mark.parametrize(
    ("activation", "loss", "z", "y", "expected"),
    [
        ("sigmoid", "binary_cross_entropy", [0, math.log(3)], [1, 0], math.log(2) + math.log(4)),
        ("softmax", "cross_entropy", [0, math.log(3)], [0], math.log(4)),
        ("softmax", "cross_entropy", [0, 0], [0.25, 0.75], math.log(2)),
        ("identity", "squared_error", [1, 5], [0, 2], (1 + 9) / 2),
        ("identity", "absolute_error", [1, -5], [0, -2], 1 + 3),
        ("identity", "huber", [0.5, -3], [0, 0], 0.125 + 2.5),
        ("identity", Huber(2.0), [0.5, -3], [0, 0], 0.125 + 4),
        ("identity", "quantile", [1, -5], [0, -2], (1 + 3) / 2),
        ("identity", Quantile(0.9), [1, -5], [0, -2], 0.1 + 2.7),
        ("exp", "poisson", [0, 0], [0, 2], 1 + (2 * math.log(2) - 1)),
    ],
)
def test_the_loss_of_a_row_is_the_sum_over_outputs(activation, loss, z, y, expected, backend):
    net = linear(activation, loss, 2, dtype="float64", backend=backend)
    assert_close(net.backprop([z, z, z], [y, y, y]).loss, expected, 1e-14)


@pytest.mark.parametrize(
    ("name", "link"),
    [
        ("binary_cross_entropy", lambda a: np.log(a / (1 - a))),
        ("poisson", np.log),
        ("squared_error", np.copy),
        ("absolute_error", np.copy),
        ("huber", np.copy),
        ("quantile", np.copy),
    ],
)
def test_backward_is_the_derivative_of_forward(name, link):
    a, y = np.random.default_rng(0).uniform(0.1, 0.9, (2, 6, 3))
    loss, y = LOSSES[name], y if LOSSES[name].outputs else 4 * y - 2
    slopes = central_differences(lambda: loss.forward(link(a), a, y, xp=np).sum(), a)
    assert_close(loss.backward(a, y, xp=np), slopes, 1e-6)


@pytest.mark.parametrize(
    ("activation", "loss", "kind"),
    [
        ("sigmoid", "binary_cross_entropy", "bits"),
        ("softmax", "cross_entropy", "shares"),
        ("exp", "poisson", "counts"),
    ],
)
def test_the_canonical_shortcut_equals_the_chain_rule(activation, loss, kind, backend):
    x, y = problem(kind)
    net = MLP([5, 3], [activation], loss=loss, dtype="float64", seed=0, backend=backend)

    step = net.backprop(x, y)

    assert_close(step.dz[-1], (step.a[-1] - y) / len(x), 1e-14)
    assert_close(net.backward(net.forward(x), step.da[-1]).dz[-1], step.dz[-1], 1e-12)


@pytest.mark.parametrize(
    ("activation", "y", "loss"), [("sigmoid", [[0, 1]], 2000.0), ("softmax", [1], 2000.0)]
)
def test_a_saturated_wrong_output_has_its_exact_loss_and_still_learns(activation, y, loss, backend):
    step = linear(activation, None, 2, backend=backend).backprop([[1000.0, -1000.0]], y)

    assert step.loss == loss
    assert step.dz[-1].tolist() == [[1.0, -1.0]]
    assert np.isfinite(step.da[-1]).all()


def test_the_slope_of_absolute_error_at_the_target_is_zero(backend):
    step = linear("identity", "absolute_error", 3, backend=backend).backprop([[0, 1, 2]], [[1] * 3])
    assert step.dz[-1].tolist() == [[-1.0, 0.0, 1.0]]
