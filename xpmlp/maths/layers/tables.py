"""First layers for tables, where most inputs matter little and each column has its own shape."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.maths.layers.base import Context, Parameter, Shapes
from xpmlp.maths.layers.dense import Dense


class Reweighted(Dense):
    """A dense layer whose weights are computed from its arrays. Once trained, it is a plain one."""

    @abstractmethod
    def plain(self, p: Arrays, xp: Namespace) -> Arrays:
        """The weights and biases of the plain dense layer that computes the same."""

    def forward(self, x: Array, p: Arrays, context: Context, *, xp: Namespace) -> tuple[Array, Any]:
        return super().forward(x, self.plain(p, xp), context, xp=xp)


@dataclass(frozen=True, init=False, repr=False)
class Gated(Reweighted):
    """A dense layer with a learnt scale `g` for each input, of shape (inputs, 1).

    Scaling the weights, and not the batch, means that no gradient is needed for x. Decay on both a
    gate and its weights acts as a group lasso: it switches inputs off.

    forward    z  = x @ (g * w) + b
    backward   dw = g * d      dg = sum(w * d, axis=1)      where d = x.T @ dz
    """

    gate_rate: float
    gate_decay: float
    """Factors on the gates' learning rate and weight decay."""

    def __init__(
        self, width: int, gate_rate: float = 1.0, gate_decay: float = 0.0, **options: Any
    ) -> None:
        super().__init__(width, **options)
        vars(self).update(gate_rate=gate_rate, gate_decay=gate_decay)

    def init(self, n_inputs: int, rng: "np.random.Generator", default: Any = "lecun") -> Arrays:
        return {**super().init(n_inputs, rng, default), "gates": np.ones((n_inputs, 1))}

    def plain(self, p: Arrays, xp: Namespace) -> Arrays:
        return {"weights": p["gates"] * p["weights"], "biases": p["biases"]}

    def backward(self, dz: Array, saved: Any, p: Arrays, *, xp: Namespace) -> tuple[Array, Arrays]:
        dx, gradients = super().backward(dz, saved, self.plain(p, xp), xp=xp)
        d = gradients["weights"]
        dg = xp.sum(p["weights"] * d, axis=1, keepdims=True)
        return dx, {**gradients, "weights": p["gates"] * d, "gates": dg}

    def outline(self, n_inputs: int) -> tuple[Shapes, int]:
        return super().outline(n_inputs)[0] | {"gates": (n_inputs, 1)}, self.width

    def treat(self, name: str, parameter: Parameter) -> Parameter:
        gate = parameter._replace(rate=self.gate_rate, decay=self.gate_decay)
        return gate if name == "gates" else parameter


class Grouped(Reweighted):
    """A dense layer in which an input feeds only the outputs of its own group.

    With a group for each column of a table, it embeds each column alone. `sources`, of shape
    (inputs, 1), and `owners`, of shape (outputs,), hold the groups' numbers.

    forward    z  = x @ (m * w) + b      where m = (sources == owners)
    backward   dw = m * (x.T @ dz)
    """

    untrained = "sources", "owners"

    def init(self, n_inputs: int, rng: "np.random.Generator", default: Any = "lecun") -> Arrays:
        """All start in one group."""
        groups = {"sources": np.zeros((n_inputs, 1)), "owners": np.zeros(self.width)}
        return {**super().init(n_inputs, rng, default), **groups}

    def plain(self, p: Arrays, xp: Namespace) -> Arrays:
        return _masked(p, p, xp)

    def backward(self, dz: Array, saved: Any, p: Arrays, *, xp: Namespace) -> tuple[Array, Arrays]:
        dx, gradients = super().backward(dz, saved, self.plain(p, xp), xp=xp)
        return dx, _masked(gradients, p, xp)

    def outline(self, n_inputs: int) -> tuple[Shapes, int]:
        groups: Shapes = {"sources": (n_inputs, 1), "owners": (self.width,)}
        return super().outline(n_inputs)[0] | groups, self.width


def _masked(dense: Arrays, p: Arrays, xp: Namespace) -> Arrays:
    weights = xp.where(p["sources"] == p["owners"], dense["weights"], 0.0)
    return {"weights": weights, "biases": dense["biases"]}
