"""Label smoothing, and scikit-learn's way of dividing by the batch's weight."""

import math
from dataclasses import replace

import numpy as np
import pytest

from tests.helpers import (
    assert_all_close,
    assert_close,
    central_differences,
    classifier,
    problem,
    row_weights,
    with_biases,
)
from xpmlp import MLP, SGD
from xpmlp.engines import Launcher
from xpmlp.engines.step import CompiledStep, StepRun
from xpmlp.maths.architecture import Architecture
from xpmlp.training.steps import Gradient


@pytest.mark.parametrize(
    ("output", "z", "y", "a", "smoothed"),
    [
        ("softmax", [1, 2, 5], [2], [1 / 8, 2 / 8, 5 / 8], [0.1, 0.1, 0.8]),
        ("softmax", [1, 2, 5], [[0.5, 0.5, 0]], [1 / 8, 2 / 8, 5 / 8], [0.45, 0.45, 0.1]),
        ("sigmoid", [3], [1], [3 / 4], [0.85]),
        ("sigmoid", [3, 1, 4], [[0, 1, 1]], [3 / 4, 1 / 2, 4 / 5], [0.15, 0.85, 0.85]),
    ],
)
def test_a_smoothed_step_is_the_one_worked_by_hand(output, z, y, a, smoothed, where):
    net = MLP([1, len(z)], [output], label_smoothing=0.3, dtype="float64", seed=0, **where)
    net.biases, a, smoothed = [np.log(z)], np.array(a), np.array(smoothed)
    loss = -smoothed @ np.log(a) - (output == "sigmoid") * (1 - smoothed) @ np.log(1 - a)

    history = net.fit([[0.0]], y, optimizer=SGD(1.0), epochs=1)

    assert_close(history.loss, [loss], 1e-14)
    assert_close(net.biases[0], np.log(z) - (a - smoothed), 1e-14)


def test_smoothing_matches_pytorchs():
    torch, (x, y) = pytest.importorskip("torch"), problem()
    step = with_biases(classifier(label_smoothing=0.2, dtype="float64")).backprop(x, y)
    z = torch.tensor(step.z[-1], requires_grad=True)
    loss = torch.nn.functional.cross_entropy(z, torch.tensor(y), label_smoothing=0.2)
    loss.backward()
    assert_all_close([step.loss, step.dz[-1]], [loss.item(), z.grad.numpy()], 1e-10)


@pytest.mark.parametrize(("output", "amount"), [("softmax", 1), ("softmax", -0.1), ("tanh", 0.1)])
def test_smoothing_needs_a_share_and_a_cross_entropy(output, amount):
    with pytest.raises(ValueError, match="label_smoothing"):
        MLP([5, 3], [output], label_smoothing=amount)


def by_weight(values, data, where):
    """The loss and gradients of a linear regression with an L2 of 0.5."""
    sizes, backend = values["weights[0]"].shape, where["backend"]
    network = replace(Architecture(sizes, l2=0.5, dtype="float64").network(), by_weight=True)
    data, values = ({k: backend.asarray(v) for k, v in part.items()} for part in (data, values))
    step, launcher = CompiledStep(Gradient(network)), Launcher(**where)
    run = StepRun(step, data, {"parameters": values}, launcher, data["x"].shape[0])
    run.advance(1)
    gradients = run.run.results()
    return run.means()["loss"][0], *(gradients[f"result.{name}"] for name in values)


@pytest.mark.parametrize(
    ("s", "loss", "dw", "db"),
    [
        (None, (0.5 + 4.5 + 1) / 2, (1 + 6 + 1) / 2, (1 + 3) / 2),
        ([3.0, 1.0], (1.5 + 4.5 + 1) / 4, (3 + 6 + 1) / 4, (3 + 3) / 4),
        ([0.0, 0.0], 1, 1, 0),
    ],
)
def test_by_weight_divides_the_loss_and_the_penalty_by_the_weight_sum(s, loss, dw, db, where):
    # The errors are 1 and 3. Undivided, the penalty and its slope are both 1.
    values = {"weights[0]": np.array([[2.0]]), "biases[0]": np.zeros(1)}
    data = {"x": np.array([[1.0], [2.0]]), "y": np.ones((2, 1))}
    data |= {"sample_weight": np.array(s)[:, None]} if s else {}
    assert_all_close(by_weight(values, data, where), [loss, [[dw]], [db]], 1e-15)


def test_by_weight_gradients_match_central_differences(where):
    x, y = problem("reals")
    data = {"x": x, "y": y, "sample_weight": row_weights()[:, None]}
    values = {"weights[0]": np.sin(np.arange(15.0)).reshape(5, 3), "biases[0]": np.full(3, math.e)}

    def loss():
        return by_weight(values, data, where)[0]

    slopes = [central_differences(loss, array) for array in values.values()]
    assert_all_close(by_weight(values, data, where)[1:], slopes, 1e-6)
