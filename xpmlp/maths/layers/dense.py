"""The two layers of a plain perceptron."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.maths.activations import Activation, activate, back_through_activation
from xpmlp.maths.initializers import Initializer, draw_matrix
from xpmlp.maths.layers.base import Context, Layer, Shapes


@dataclass(frozen=True)
class Dense(Layer):
    """Every input feeds each of `width` outputs. `w` is (inputs, width) and `b` is (width,).

    forward    z  = x @ w + b
    backward   dw = x.T @ dz      db = sum(dz, axis=0)      dx = dz @ w.T
    """

    width: int

    def init(
        self, n_inputs: int, rng: "np.random.Generator", default: "str | Initializer" = "glorot"
    ) -> Arrays:
        w = draw_matrix(default, rng, (n_inputs, self.width))
        return {"weights": w, "biases": np.zeros(self.width)}

    def forward(self, x: Array, p: Arrays, context: Context, *, xp: Namespace) -> tuple[Array, Any]:
        return x @ p["weights"] + p["biases"], (x, context.need_dx)

    def backward(self, dz: Array, saved: Any, p: Arrays, *, xp: Namespace) -> tuple[Array, Arrays]:
        x, need_dx = saved
        gradients = {"weights": x.T @ dz, "biases": xp.sum(dz, axis=0)}
        return dz @ p["weights"].T if need_dx else None, gradients

    def outline(self, n_inputs: int) -> tuple[Shapes, int]:
        return {"weights": (n_inputs, self.width), "biases": (self.width,)}, self.width


@dataclass(frozen=True)
class Activate(Layer):
    """An activation, as a layer."""

    activation: Activation

    def forward(self, z: Array, p: Arrays, context: Context, *, xp: Namespace) -> tuple[Array, Any]:
        y = activate(self.activation, z, xp)
        return y, (z, y)

    def backward(self, dy: Array, saved: Any, p: Arrays, *, xp: Namespace) -> tuple[Array, Arrays]:
        z, y = saved
        return back_through_activation(self.activation, dy, z, y, xp), {}

    def outline(self, n_inputs: int) -> tuple[Shapes, int]:
        return {}, n_inputs
