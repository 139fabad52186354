"""Layer and batch normalisation: one formula, along a row or down a column."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from xpmlp.arrays import Array
from xpmlp.maths.layers import Backward, Context, Forward, Layer, Parameter

EPS = 1e-5
MOMENTUM = 0.1


@dataclass(frozen=True)
class Normalization(Layer):
    """The means run along `axis`.

    forward    y  = scale * u + shift,   where u = (x - mean) / sqrt(variance + eps)
    backward   dx = (du - mean(du) - u * mean(du * u)) / sqrt(variance + eps),   du = dy * scale
    """

    scale: Parameter
    shift: Parameter
    axis: ClassVar[int]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.scale, self.shift

    def forward(self, x: Array, context: Context) -> Forward:
        u, _ = self._standardised(x, context)
        return Forward(x, context.values[self.scale.name] * u + context.values[self.shift.name])

    def backward(self, dy: Array, kept: Forward, context: Context, *, need_dx: bool) -> Backward:
        xp, (u, gain) = context.xp, self._standardised(kept.x, context)
        du = dy * context.values[self.scale.name]
        through_statistics = self._mean(du, context) + u * self._mean(du * u, context)
        dx = gain * (du - self._if_measured(through_statistics, 0.0, kept.x, context))
        return Backward(
            dx, {self.scale.name: xp.sum(dy * u, axis=0), self.shift.name: xp.sum(dy, axis=0)}
        )

    @abstractmethod
    def _statistics(self, x: Array, context: Context) -> tuple[Array, Array]:
        """The mean and variance to use."""

    def _if_measured(self, yes: Array, no: Array, x: Array, context: Context) -> Array:
        """`yes` if the statistics are those of `x`, so that it acts through them too."""
        return yes

    def _standardised(self, x: Array, context: Context) -> tuple[Array, Array]:
        mean, variance = self._statistics(x, context)
        gain = 1 / context.xp.sqrt(variance + EPS)
        return (x - mean) * gain, gain

    def _measure(self, x: Array, context: Context) -> tuple[Array, Array]:
        # In two passes: mean(x²) - mean² would lose every digit if the mean were large.
        mean = self._mean(x, context)
        return mean, self._mean((x - mean) * (x - mean), context)

    def _mean(self, x: Array, context: Context) -> Array:
        return context.xp.mean(x, axis=self.axis, keepdims=self.axis == 1)


@dataclass(frozen=True)
class LayerNorm(Normalization):
    """Each row is standardised over its own units."""

    axis = 1

    def _statistics(self, x: Array, context: Context) -> tuple[Array, Array]:
        return self._measure(x, context)


@dataclass(frozen=True)
class BatchNorm(Normalization):
    """In training, each unit is standardised over the batch, and running statistics are kept.

    Those serve instead in prediction, in a frozen layer, and for a lone row, which has no variance.
    """

    mean: Parameter
    variance: Parameter
    axis = 0

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.scale, self.shift, *self.statistics

    @property
    def statistics(self) -> tuple[Parameter, ...]:
        return self.mean, self.variance

    def forward(self, x: Array, context: Context) -> Forward:
        y, n = super().forward(x, context).y, _rows(x, context)
        mean, variance = self._measure(x, context)
        unbiased = variance * (n / context.xp.maximum(n - 1, 1.0))
        state = {}
        for p, seen in (self.mean, mean), (self.variance, unbiased):
            old = context.values[p.name]
            state[p.name] = self._if_measured(old + MOMENTUM * (seen - old), old, x, context)
        return Forward(x, y, state=state)

    def _statistics(self, x: Array, context: Context) -> tuple[Array, Array]:
        mean, variance = self._measure(x, context)
        return (
            self._if_measured(mean, context.values[self.mean.name], x, context),
            self._if_measured(variance, context.values[self.variance.name], x, context),
        )

    def _if_measured(self, yes: Array, no: Array, x: Array, context: Context) -> Array:
        if not context.training or self.scale.frozen:
            return no
        return context.xp.where(_rows(x, context) > 1, yes, no)


def _rows(x: Array, context: Context) -> Array:
    """As an array, since a compiled step does not know the number until it runs."""
    return context.xp.full((), x.shape[0], dtype=x.dtype, device=x.device)
