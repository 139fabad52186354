"""A network with its loss: the whole of one forward and backward pass."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.forks import cached_property
from xpmlp.maths.activations import ACTIVATIONS, Activation, Softmax
from xpmlp.maths.layers import (
    Activate,
    Backward,
    Context,
    Dense,
    Forward,
    Layer,
    Parameter,
    Sequential,
    as_dtype_of,
)
from xpmlp.maths.losses import Loss
from xpmlp.maths.settings import is_built_in
from xpmlp.sparse import Sparse


class Targets(NamedTuple):
    """What a batch is scored against."""

    y: Array
    s: Array | None
    """Sample weights, of shape (rows, 1)."""
    n: Any
    """What the sum over the rows is divided by."""

    def share(self, rows: Array) -> Array:
        """Each row's share in the weighted mean over the batch."""
        return (rows if self.s is None else rows * self.s) / self.n


@dataclass(frozen=True)
class Network:
    """`body` turns x into z, and the `output` activation turns z into a.

    For a batch of n rows with sample weights s, the objective is

        L = sum(s * loss(a, y)) / n  +  l2 / 2 * sum(w²)

    With `by_weight`, as in scikit-learn, n is sum(s), and it divides the second term too.
    """

    body: Sequential
    output: Activation
    loss: Loss
    n_inputs: int
    n_outputs: int
    l2: float = 0.0
    input_scale: float = 1.0
    dtype: str = "float32"
    label_smoothing: float = 0.0
    by_weight: bool = False

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.body.parameters

    @cached_property
    def size(self) -> int:
        """How many numbers the parameters hold."""
        return sum(math.prod(p.shape) for p in self.parameters)

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The inputs, and the outputs of each matrix of weights."""
        return self.n_inputs, *(p.shape[1] for p in self.parameters if len(p.shape) == 2)

    @cached_property
    def weights(self) -> tuple[Parameter, ...]:
        return tuple(layer.w for layer in self._leaves if isinstance(layer, Dense))

    @cached_property
    def biases(self) -> tuple[Parameter, ...]:
        return tuple(layer.b for layer in self._leaves if isinstance(layer, Dense))

    @cached_property
    def others(self) -> tuple[Parameter, ...]:
        return tuple(p for x in self._leaves if not isinstance(x, Dense) for p in x.parameters)

    @cached_property
    def listed(self) -> tuple[str, ...]:
        """The names of those three, in turn."""
        return tuple(p.name for p in (*self.weights, *self.biases, *self.others))

    @cached_property
    def statistics(self) -> tuple[str, ...]:
        """The names of those others that a forward pass measures."""
        return tuple(p.name for layer in self._leaves for p in layer.statistics)

    @cached_property
    def trained_norms(self) -> tuple[str, ...]:
        """The names of the rest, which have gradients."""
        return tuple(p.name for p in self.others if p.name not in self.statistics)

    @cached_property
    def is_built_in(self) -> bool:
        hidden = (layer.activation for layer in self._leaves if isinstance(layer, Activate))
        return all(map(is_built_in, (*self._leaves, *hidden, self.output, self.loss)))

    @property
    def _leaves(self) -> list[Layer]:
        def leaves(layer: Layer) -> list[Layer]:
            if not isinstance(layer, Sequential):
                return [layer]
            return [leaf for inner in layer.layers for leaf in leaves(inner)]

        return leaves(self.body)

    def sorted_out(self, arrays: Arrays) -> tuple[list[Array], list[Array], dict[str, Array]]:
        """Arrays named for parameters, as those of the weights, the biases, and any others."""
        others = {p.name: arrays[p.name] for p in self.others if p.name in arrays}
        return [arrays[p.name] for p in self.weights], [arrays[p.name] for p in self.biases], others

    def forward(self, x: Array, context: Context) -> tuple[Forward, Array]:
        """What the body computed, whose output is z, and the network's output a."""
        xp = context.xp
        if not isinstance(x, Sparse):  # Its few values are converted and scaled beforehand.
            x = xp.astype(x, getattr(xp, self.dtype), copy=False)
            x = x if self.input_scale == 1 else x * self.input_scale
        kept = self.body.forward(x, context)
        return kept, as_dtype_of(kept.y, self.output.forward(kept.y, xp=xp), xp)

    def targets(self, a: Array, y: Array, s: Array | None, *, xp: Namespace) -> Targets:
        y = spread_labels(y, a, xp=xp)
        if self.label_smoothing:
            classes = self.n_outputs if isinstance(self.output, Softmax) else 2
            y = y * (1 - self.label_smoothing) + self.label_smoothing / classes
        if s is None or not self.by_weight:
            return Targets(y, s, a.shape[0])
        total = xp.sum(s)
        return Targets(y, s, xp.where(total > 0, total, 1.0))

    def mean_loss(self, z: Array, a: Array, targets: Targets, *, xp: Namespace) -> Array:
        """The first term of L."""
        terms = as_dtype_of(a, self.loss.forward(z, a, targets.y, xp=xp), xp)
        return xp.sum(targets.share(xp.sum(terms, axis=1, keepdims=True)))

    def penalty(self, targets: Targets, context: Context) -> Array:
        """The second term of L."""
        xp, w = context.xp, context.values
        strengths = self._strengths(targets.n, context)
        return sum(0.5 * l2 * xp.sum(w[name] * w[name]) for name, l2 in strengths.items())

    def da(self, a: Array, targets: Targets, *, xp: Namespace) -> Array:
        """∂L/∂a"""
        return targets.share(as_dtype_of(a, self.loss.backward(a, targets.y, xp=xp), xp))

    def dz(self, z: Array, a: Array, targets: Targets, *, xp: Namespace) -> Array:
        """∂L/∂z. After the loss's canonical link, the factors that saturate cancel on paper."""
        if self.loss.link and self.output == ACTIVATIONS[self.loss.link]:
            return targets.share(a - targets.y)
        return as_dtype_of(z, self.output.backward(self.da(a, targets, xp=xp), z, a, xp=xp), xp)

    def backward(
        self, dz: Array, kept: Forward, n: Any, context: Context, *, need_dx: bool
    ) -> Backward:
        """Carry dz back through the body, and add the penalty's gradient, l2 * w."""
        back = self.body.backward(dz, kept, context, need_dx=need_dx)
        gradients = dict(back.gradients)
        for name, l2 in self._strengths(n, context).items():
            gradients[name] = gradients[name] + l2 * context.values[name]
        return replace(back, gradients=gradients)

    def _strengths(self, n: Any, context: Context) -> dict[str, Any]:
        penalised = [p for p in self.parameters if self.l2 and p.decay and not p.frozen]
        l2 = self.l2
        if self.by_weight and penalised:
            xp, w = context.xp, context.values[penalised[0].name]
            l2 = xp.full((), l2, dtype=w.dtype, device=w.device) / n
        return {p.name: l2 * p.decay for p in penalised}

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Every call looks its compiled program up by this. A user's formula may have no hash."""
        return hash(repr(self))

    def __getstate__(self) -> dict[str, Any]:
        """Without the hash, which differs from one process to the next."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def spread_labels(y: Array, a: Array, *, xp: Namespace) -> Array:
    """`y` with the shape and dtype of `a`: a column of class labels becomes one-hot rows."""
    if y.shape[1] != a.shape[1]:
        y = y == xp.arange(a.shape[1], dtype=y.dtype, device=y.device)
    return xp.astype(y, a.dtype, copy=False)
