"""The two layers of a plain perceptron."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.maths.activations import Activation, activate, back_through_activation
from xpmlp.maths.contracts import lent
from xpmlp.maths.initializers import INITIALIZERS, Initializer, draw_matrix
from xpmlp.maths.layers.base import Context, Layer, Parameter, Shapes
from xpmlp.maths.layers.jets import Jet, back_through_elementwise, plus, through_elementwise
from xpmlp.validation import count, flag, number, one_of


@dataclass(frozen=True, init=False, repr=False)
class Dense(Layer):
    """Every input feeds each of `width` outputs. `w` is (inputs, width) and `b` is (width,).

    forward    z  = x @ w + b
    backward   dw = x.T @ dz      db = sum(dz, axis=0)      dx = dz @ w.T

    Args:
        bias: Whether it has a `b`.
        init: As for `MLP`. By default the model's, or what the next activation asks for.
        rate: A factor on its learning rate.
        tied: An earlier `Dense` or `Embedding` of the network, whose matrix it uses, transposed.
    """

    width: int
    bias: bool
    rate: float
    tied: Layer | None
    initializer: "str | Initializer | None" = field(compare=False)

    def __init__(
        self,
        width: int,
        *,
        bias: bool = True,
        init: "str | Initializer | None" = None,
        rate: float = 1.0,
        tied: Layer | None = None,
    ) -> None:
        if not isinstance(tied, Layer | None):
            raise ValueError(f"tied={tied!r} is not valid. Pass an earlier layer of the network.")
        if init is not None and not callable(init):
            one_of("init", init, INITIALIZERS)
        checked = {"width": count("width", width), "bias": flag("bias", bias)}
        vars(self).update(checked, rate=number("rate", rate), tied=tied, initializer=init)

    def init(
        self, n_inputs: int, rng: "np.random.Generator", default: "str | Initializer" = "glorot"
    ) -> Arrays:
        arrays = {"biases": np.zeros(self.width)} if self.bias else {}
        if self.tied is None:
            arrays["weights"] = draw_matrix(
                self.initializer or default, rng, (n_inputs, self.width)
            )
        return arrays

    def forward(self, x: Array, p: Arrays, context: Context, *, xp: Namespace) -> tuple[Array, Any]:
        z = x @ (p["weights"].T if self.tied else p["weights"])
        return z + p["biases"] if self.bias else z, (x, context.need_dx)

    def backward(self, dz: Array, saved: Any, p: Arrays, *, xp: Namespace) -> tuple[Array, Arrays]:
        (x, need_dx), w = saved, p["weights"]
        gradients = {"weights": dz.T @ x if self.tied else x.T @ dz}
        if self.bias:
            gradients["biases"] = xp.sum(dz, axis=0)
        return dz @ (w if self.tied else w.T) if need_dx else None, gradients

    def forward_along(self, x: Jet, saved: Any, p: Arrays, *, xp: Namespace) -> Jet:
        w = p["weights"].T if self.tied else p["weights"]
        return x.mapped(lambda v: v @ w)

    def backward_along(self, dz: Jet, x: Jet, saved: Any, p: Arrays, *, xp: Namespace) -> Any:
        w, dw = p["weights"].T if self.tied else p["weights"], None
        for v, dv in zip(x, dz, strict=True):
            if v is not None and dv is not None:
                dw = plus(dw, dv.T @ v if self.tied else v.T @ dv)
        return dz.mapped(lambda dv: dv @ w.T), None, {} if dw is None else {"weights": dw}

    def outline(self, n_inputs: int) -> tuple[Shapes, int]:
        shapes: Shapes = {
            "weights": (self.width, n_inputs) if self.tied else (n_inputs, self.width)
        }
        return shapes | ({"biases": (self.width,)} if self.bias else {}), self.width

    def treat(self, name: str, parameter: Parameter) -> Parameter:
        return parameter if self.rate == 1 else parameter._replace(rate=self.rate)

    def __repr__(self) -> str:
        notes = [", bias=False"] * (not self.bias) + [f", rate={self.rate:g}"] * (self.rate != 1)
        notes += [f", tied={self.tied!r}"] * (self.tied is not None)
        return f"{type(self).__name__}({self.width}{''.join(notes)})"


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

    def forward_along(self, z: Jet, saved: Any, p: Arrays, *, xp: Namespace) -> Jet:
        return through_elementwise(z, self._derivatives(saved, xp))

    def backward_along(self, dy: Jet, z: Jet, saved: Any, p: Arrays, *, xp: Namespace) -> Any:
        return *back_through_elementwise(dy, z, self._derivatives(saved, xp)), {}

    def _derivatives(self, saved: Any, xp: Namespace) -> Any:
        return self.activation.derivatives(*lent(self.activation, xp, *saved), xp=xp)

    def outline(self, n_inputs: int) -> tuple[Shapes, int]:
        return {}, n_inputs
