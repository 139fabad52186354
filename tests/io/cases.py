"""Formulas of a user's own, and ways to look into and alter a model file."""

import json
from dataclasses import dataclass

import numpy as np
import safetensors
import safetensors.numpy

import xpmlp
from tests.helpers import REFERENCE, problem


@dataclass(frozen=True)
class Sine(xpmlp.Activation):
    omega: float = 2.0

    def forward(self, z, *, xp):
        return xp.sin(self.omega * z)

    def backward(self, dy, z, y, *, xp):
        return dy * self.omega * xp.cos(self.omega * z)


class Wrapped(xpmlp.Activation):
    """It holds a function, which no file can."""

    def __init__(self, function):
        self.function = function

    def forward(self, z, *, xp):
        return self.function(xp, z)

    def backward(self, dy, z, y, *, xp):
        return dy


def opened(path):
    """The description and the tensors."""
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["xpmlp"]), safetensors.numpy.load_file(path)


def rewrite(path, description, tensors):
    """With no checksum, so that the other checks have to find any fault."""
    safetensors.numpy.save_file(tensors, path, {"xpmlp": json.dumps(description)})


def everything(net):
    return [*net.weights, *net.biases, *net.norms.values()]


def unsettled(net):
    """With no array at its starting value, which would hide one that was left out."""
    rng = np.random.default_rng(3)
    net.biases = [rng.normal(0, 0.3, b.shape) for b in net.biases]
    net.norms = {name: rng.uniform(0.5, 1.5, x.shape) for name, x in net.norms.items()}
    return net


def full_network(**where):
    options = {"normalization": "batch", "residual": True, "dropout": 0.2, "l2": 1e-3, "seed": 0}
    return xpmlp.MLP([5, 6, 6, 3], ["elu", "tanh", "softmax"], **options, **(where or REFERENCE))


def full_fit(net, **options):
    """A call that uses every kind of state that a checkpoint holds."""
    arguments = {
        "optimizer": xpmlp.Adam(0.05, ema=0.9),
        "epochs": 12,
        "batch_size": 8,
        "schedule": "cosine",
        "validation_data": problem(seed=1),
        "patience": 6,
        "snapshots": 2,
        "diagnostics": True,
    }
    return net.fit(*problem(), **arguments | options)
