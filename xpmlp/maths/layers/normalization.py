"""Layer and batch normalisation: one formula, along a row or down a column.

forward    y  = scale * u + shift,   where u = (x - mean) / sqrt(variance + eps)
backward   dx = (du - mean(du) - u * mean(du * u)) / sqrt(variance + eps),   du = dy * scale
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.maths.layers.base import Context, Layer, Shapes

EPS = 1e-5
MOMENTUM = 0.1


class Normalization(Layer):
    """What layer and batch normalisation share. Each saves three things.

    They are u, 1 / sqrt(variance + eps), and a function that gives the part of du which reaches x
    through the mean and the variance.
    """

    def init(self, n_inputs: int, rng: "np.random.Generator") -> Arrays:
        starts = {"scale": 1.0, "shift": 0.0, "mean": 0.0, "variance": 1.0}
        return {name: np.full(n_inputs, starts[name]) for name in self.outline(n_inputs)[0]}

    def backward(self, dy: Array, saved: Any, p: Arrays, *, xp: Namespace) -> tuple[Array, Arrays]:
        u, gain, through_statistics = saved
        du = dy * p["scale"]
        gradients = {"scale": xp.sum(dy * u, axis=0), "shift": xp.sum(dy, axis=0)}
        return gain * (du - through_statistics(du, u)), gradients

    def outline(self, n_inputs: int) -> tuple[Shapes, int]:
        return dict.fromkeys(("scale", "shift", *self.untrained), (n_inputs,)), n_inputs


@dataclass(frozen=True)
class LayerNorm(Normalization):
    """Each row is standardised over its own units, then scaled and shifted."""

    def forward(self, x: Array, p: Arrays, context: Context, *, xp: Namespace) -> tuple[Array, Any]:
        def mean(v: Array) -> Array:
            return xp.mean(v, axis=1, keepdims=True)

        # In two passes: mean(x²) - mean² would lose every digit if the mean were large.
        centred = x - mean(x)
        gain = 1 / xp.sqrt(mean(centred * centred) + EPS)
        u = centred * gain
        return p["scale"] * u + p["shift"], (u, gain, lambda du, u: mean(du) + u * mean(du * u))


@dataclass(frozen=True)
class RMSNorm(Layer):
    """Each row is divided by its root mean square, then scaled. Nothing is centred or shifted.

    forward    y  = scale * u,   where u = x / sqrt(mean(x²) + eps)
    backward   dx = (du - u * mean(du * u)) / sqrt(mean(x²) + eps),   du = dy * scale
    """

    def init(self, n_inputs: int, rng: "np.random.Generator") -> Arrays:
        return {"scale": np.ones(n_inputs)}

    def forward(self, x: Array, p: Arrays, context: Context, *, xp: Namespace) -> tuple[Array, Any]:
        gain = 1 / xp.sqrt(xp.mean(x * x, axis=1, keepdims=True) + EPS)
        u = x * gain
        return p["scale"] * u, (u, gain)

    def backward(self, dy: Array, saved: Any, p: Arrays, *, xp: Namespace) -> tuple[Array, Arrays]:
        (u, gain), du = saved, dy * p["scale"]
        dx = gain * (du - u * xp.mean(du * u, axis=1, keepdims=True))
        return dx, {"scale": xp.sum(dy * u, axis=0)}

    def outline(self, n_inputs: int) -> tuple[Shapes, int]:
        return {"scale": (n_inputs,)}, n_inputs


@dataclass(frozen=True)
class BatchNorm(Normalization):
    """In training, each unit is standardised over the batch, and running statistics are kept.

    Those serve instead in prediction, in a frozen layer, and for a lone row, which has no variance.
    A row of weight 0 is no part of its batch.
    """

    untrained = "mean", "variance"

    def forward(self, x: Array, p: Arrays, context: Context, *, xp: Namespace) -> tuple[Array, Any]:
        centre, variance, s = p["mean"], p["variance"], context.weights
        counts = None if s is None else xp.max(s, axis=1, keepdims=True) > 0

        def counted(v: Array) -> Array:
            return v if counts is None else xp.where(counts, v, 0.0)

        def mean(v: Array) -> Array:
            return xp.sum(counted(v), axis=0) / xp.maximum(n, 1.0)

        if is_measured := context.training and not context.place.frozen:
            # As an array, since a compiled step does not know the number until it runs.
            n = xp.full((), x.shape[0], dtype=x.dtype, device=x.device)
            n = n if counts is None else xp.sum(xp.astype(counts, x.dtype))
            centre = xp.where(n > 1, seen := mean(x), centre)
            variance = xp.where(n > 1, spread := mean((x - seen) * (x - seen)), variance)
            unbiased = spread * (n / xp.maximum(n - 1, 1.0))
            for name, new in ("mean", seen), ("variance", unbiased):
                context.keep(name, xp.where(n > 1, p[name] + MOMENTUM * (new - p[name]), p[name]))

        def through_statistics(du: Array, u: Array) -> Array:
            return counted(xp.where(n > 1, mean(du) + u * mean(du * u), 0.0))

        gain = 1 / xp.sqrt(variance + EPS)
        u, through = (x - centre) * gain, through_statistics if is_measured else lambda du, u: 0.0
        return p["scale"] * u + p["shift"], (u, gain, through)
