"""What the arguments of `MLP` build, and which of them it refuses."""

import re
from dataclasses import dataclass

import array_api_strict
import numpy as np
import pytest

from tests.helpers import REFERENCE, assert_all_close, assert_close, parameters, problem
from xpmlp import MLP
from xpmlp.maths.activations import ACTIVATIONS, Activation
from xpmlp.maths.losses import LOSSES, Loss
from xpmlp.maths.optimizers import Optimizer


@pytest.mark.parametrize(
    ("given", "activations", "loss", "kind"),
    [
        ({}, ["relu", "identity"], "squared_error", "reals"),
        ({"activations": ["tanh", "sigmoid"]}, ["tanh", "sigmoid"], "binary_cross_entropy", "bits"),
        ({"activations": ["tanh", "softmax"]}, ["tanh", "softmax"], "cross_entropy", "labels"),
        ({"activations": ["tanh", "tanh"]}, ["tanh", "tanh"], "squared_error", "reals"),
        ({"loss": "cross_entropy"}, ["relu", "softmax"], "cross_entropy", "labels"),
        ({"loss": "poisson"}, ["relu", "exp"], "poisson", "counts"),
        ({"loss": "huber"}, ["relu", "identity"], "huber", "reals"),
    ],
)
def test_the_loss_and_the_last_activation_imply_each_other(given, activations, loss, kind):
    implied, spelt = MLP([5, 4, 3], **given, seed=0), MLP([5, 4, 3], activations, loss=loss, seed=0)
    assert implied.backprop(*problem(kind)).loss == spelt.backprop(*problem(kind)).loss


@pytest.mark.parametrize("dtype", ["float64", np.float64, float, array_api_strict.float64])
def test_a_dtype_may_come_from_any_library(dtype):
    assert MLP([2, 1], dtype=dtype).weights[0].dtype == np.float64


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": [5]}, "sizes=[5]"),
        ({"sizes": 5}, "sizes=5"),
        ({"sizes": [5, 0, 3]}, "sizes[1]=0"),
        ({"sizes": [5, 2.5, 3]}, "sizes[1]=2.5"),
        ({"activations": "relu"}, "activations='relu' does not fit 2 layers"),
        ({"activations": ["relu"]}, "activations=['relu'] does not fit 2 layers"),
        ({"sizes": [5, 1], "activations": ["softmax"]}, "activations[0] is a softmax over 1 unit"),
        (
            {"activations": ["relu", "tanh"], "loss": "poisson"},
            "End the network in exp or softplus",
        ),
        ({"l2": -1}, "l2=-1"),
        ({"input_scale": 0}, "input_scale=0"),
        ({"seed": -1}, "seed=-1"),
        ({"n_threads": 0}, "n_threads=0"),
    ],
)
def test_a_bad_argument_is_named_with_its_value(options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        MLP(**{"sizes": [5, 4, 3], **options})


@pytest.mark.parametrize(
    ("options", "named", "known"),
    [
        ({"activations": ["relu", "rleu"]}, "activations[1]='rleu'", ACTIVATIONS),
        ({"loss": "mse"}, "loss='mse'", LOSSES),
        ({"init": "xavier"}, "init='xavier'", ["he", "glorot", "small_normal"]),
        ({"dtype": "float16"}, "dtype='float16'", ["float32", "float64"]),
        ({"engine": "fast"}, "engine='fast'", ["auto", "reference", "compiled"]),
        ({"backend": "gpu"}, "backend='gpu'", ["auto", "numpy", "cupy"]),
    ],
)
def test_an_unknown_name_lists_the_known_ones(options, named, known):
    with pytest.raises(ValueError, match=re.escape(named)) as caught:
        MLP([5, 4, 3], **options)
    assert [name for name in known if name not in str(caught.value)] == []


@dataclass(frozen=True)
class Softsign(Activation):
    def forward(self, z, *, xp):
        return z / (1 + xp.abs(z))

    def backward(self, dy, z, y, *, xp):
        return dy * (1 - xp.abs(y)) * (1 - xp.abs(y))


@dataclass(frozen=True)
class PseudoHuber(Loss):
    def forward(self, z, a, y, *, xp):
        return xp.sqrt(1 + (a - y) * (a - y)) - 1

    def backward(self, a, y, *, xp):
        return (a - y) / xp.sqrt(1 + (a - y) * (a - y))


@dataclass(frozen=True)
class Adagrad(Optimizer):
    learning_rate: float
    slots = ("total",)

    def update(self, w, dw, slots, t, parameter, *, xp):
        total = slots["total"] + dw * dw
        return w - self.learning_rate * dw / xp.sqrt(total + 1e-4), {"total": total}


def test_a_users_own_activation_loss_and_optimizer_run_everywhere(elsewhere):
    options = {"loss": PseudoHuber(), "dtype": "float64", "seed": 0}
    nets = [
        MLP([5, 7, 3], [Softsign(), "identity"], **options, **p) for p in (elsewhere, REFERENCE)
    ]

    actual, expected = (net.fit(*problem("reals"), optimizer=Adagrad(0.3)) for net in nets)

    assert actual.engine == elsewhere["engine"]
    assert actual.loss[-1] < actual.loss[0] / 2
    assert_close(actual.loss, expected.loss, 1e-8)
    assert_all_close(*map(parameters, nets), 1e-8)


def test_a_formula_passed_as_its_class_is_refused_with_the_cure():
    with pytest.raises(
        ValueError, match=r"activations\[0\]=Softsign is a class. Pass Softsign\(\)"
    ):
        MLP([5, 3], [Softsign])
