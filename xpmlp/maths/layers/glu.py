"""The gated linear unit."""

from dataclasses import dataclass
from typing import Any

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.maths.activations import ACTIVATIONS, Activation, activate, back_through_activation
from xpmlp.maths.layers.base import Context, Layer, Shapes
from xpmlp.validation import formula


@dataclass(frozen=True)
class GLU(Layer):
    """The second half of the inputs, v, gates the first, u. With "silu" as g, this is SwiGLU.

    forward    y  = u * g(v)
    backward   dx = [dy * g(v), dy * u * g'(v)]
    """

    activation: Any = "sigmoid"

    def __post_init__(self) -> None:
        vars(self)["activation"] = formula("activation", self.activation, Activation, ACTIVATIONS)

    def forward(self, x: Array, p: Arrays, context: Context, *, xp: Namespace) -> tuple[Array, Any]:
        u, v = x[:, : x.shape[1] // 2], x[:, x.shape[1] // 2 :]
        gate = activate(self.activation, v, xp)
        return u * gate, (u, v, gate)

    def backward(self, dy: Array, saved: Any, p: Arrays, *, xp: Namespace) -> tuple[Array, Arrays]:
        u, v, gate = saved
        dv = back_through_activation(self.activation, dy * u, v, gate, xp)
        return xp.concat([dy * gate, dv], axis=1), {}

    def outline(self, n_inputs: int) -> tuple[Shapes, int]:
        if n_inputs % 2:
            raise ValueError(f"A GLU cannot halve {n_inputs} inputs. Give it an even number.")
        return {}, n_inputs // 2
