"""First layers for tables, where most inputs matter little and each column has its own shape."""

from dataclasses import dataclass, replace

from xpmlp.arrays import Array
from xpmlp.maths.layers import Backward, Context, Dense, Forward, Parameter


@dataclass(frozen=True)
class Gated(Dense):
    """A dense layer with a learnt scale `g` for each input, of shape (inputs, 1).

    Scaling the weights, and not the batch, means that no gradient is needed for x.

    forward    z  = x @ (g * w) + b
    backward   dw = g * d      dg = sum(w * d, axis=1)      where d = x.T @ dz
    """

    g: Parameter

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.w, self.b, self.g

    def weights(self, context: Context) -> Array:
        return context.values[self.g.name] * context.values[self.w.name]

    def backward(self, dz: Array, kept: Forward, context: Context, *, need_dx: bool) -> Backward:
        back = super().backward(dz, kept, context, need_dx=need_dx)
        w, g = context.values[self.w.name], context.values[self.g.name]
        d = back.gradients[self.w.name]
        dg = context.xp.sum(w * d, axis=1, keepdims=True)
        return replace(back, gradients={**back.gradients, self.w.name: g * d, self.g.name: dg})


@dataclass(frozen=True)
class Grouped(Dense):
    """A dense layer in which an input feeds only the outputs of its own group.

    With a group for each column of a table, it embeds each column alone. `sources`, of shape
    (inputs, 1), and `owners`, of shape (outputs,), hold the groups' numbers.

    forward    z  = x @ (m * w) + b      where m = (sources == owners)
    backward   dw = m * (x.T @ dz)
    """

    sources: Parameter
    owners: Parameter

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.w, self.b, self.sources, self.owners

    def weights(self, context: Context) -> Array:
        return self._masked(context.values[self.w.name], context)

    def backward(self, dz: Array, kept: Forward, context: Context, *, need_dx: bool) -> Backward:
        back = super().backward(dz, kept, context, need_dx=need_dx)
        dw = self._masked(back.gradients[self.w.name], context)
        return replace(back, gradients={**back.gradients, self.w.name: dw})

    def _masked(self, w: Array, context: Context) -> Array:
        xp, values = context.xp, context.values
        return xp.where(values[self.sources.name] == values[self.owners.name], w, 0.0)
