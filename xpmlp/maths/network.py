"""A network with its loss: the whole of one forward and backward pass."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from xpmlp.arrays import Array, Namespace
from xpmlp.maths.activations import ACTIVATIONS, Activation
from xpmlp.maths.layers import Backward, Context, Forward, Parameter, Sequential
from xpmlp.maths.losses import Loss


@dataclass(frozen=True)
class Network:
    """`body` turns x into z, and the `output` activation turns z into a.

    For a batch of n rows with sample weights s, the objective is

        L = sum(s * loss(a, y)) / n  +  l2 / 2 * sum(w²)
    """

    body: Sequential
    output: Activation
    loss: Loss
    n_inputs: int
    n_outputs: int
    l2: float = 0.0
    input_scale: float = 1.0
    dtype: str = "float32"

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.body.parameters

    @cached_property
    def size(self) -> int:
        """How many numbers the parameters hold."""
        return sum(math.prod(p.shape) for p in self.parameters)

    def forward(self, x: Array, context: Context) -> tuple[Forward, Array]:
        """What the body computed, whose output is z, and the network's output a."""
        xp = context.xp
        x = xp.astype(x, getattr(xp, self.dtype), copy=False)
        kept = self.body.forward(x if self.input_scale == 1 else x * self.input_scale, context)
        return kept, self.output.forward(kept.y, xp=xp)

    def mean_loss(self, z: Array, a: Array, y: Array, s: Array | None, *, xp: Namespace) -> Array:
        """The first term of L."""
        terms = self.loss.forward(z, a, y, xp=xp)
        return xp.sum(_share(xp.sum(terms, axis=1, keepdims=True), s))

    def penalty(self, context: Context) -> Array:
        """The second term of L."""
        xp, w = context.xp, context.values
        return sum(0.5 * l2 * xp.sum(w[name] * w[name]) for name, l2 in self._penalised.items())

    def da(self, a: Array, y: Array, s: Array | None, *, xp: Namespace) -> Array:
        """∂L/∂a"""
        return _share(self.loss.backward(a, y, xp=xp), s)

    def dz(self, z: Array, a: Array, y: Array, s: Array | None, *, xp: Namespace) -> Array:
        """∂L/∂z. After the loss's canonical link, the factors that saturate cancel on paper."""
        if self.loss.outputs and self.output == ACTIVATIONS[self.loss.outputs[0]]:
            return _share(a - y, s)
        return self.output.backward(self.da(a, y, s, xp=xp), z, a, xp=xp)

    def backward(self, dz: Array, kept: Forward, context: Context, *, need_dx: bool) -> Backward:
        """Carry dz back through the body, and add the penalty's gradient, l2 * w."""
        back = self.body.backward(dz, kept, context, need_dx=need_dx)
        gradients = dict(back.gradients)
        for name, l2 in self._penalised.items():
            gradients[name] = gradients[name] + l2 * context.values[name]
        return replace(back, gradients=gradients)

    @cached_property
    def _penalised(self) -> dict[str, float]:
        strengths = {p.name: self.l2 * p.decay for p in self.parameters if not p.frozen}
        return {name: l2 for name, l2 in strengths.items() if l2}


def targets_like(a: Array, y: Array, *, xp: Namespace) -> Array:
    """`y` with the shape and dtype of `a`. A column of class labels becomes one-hot rows."""
    if y.shape[1] != a.shape[1]:
        y = y == xp.arange(a.shape[1], dtype=y.dtype, device=y.device)
    return xp.astype(y, a.dtype, copy=False)


def _share(rows: Array, s: Array | None) -> Array:
    """Each row's share in the weighted mean over the batch."""
    return (rows if s is None else rows * s) / rows.shape[0]
