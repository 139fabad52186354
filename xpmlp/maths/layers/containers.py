"""Layers made of other layers. Their `p` and their gradients are lists, with an entry for each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xpmlp.arrays import Array, Namespace
from xpmlp.maths.layers.base import Context, Layer, back_through


@dataclass(frozen=True)
class Sequential(Layer):
    """Layers one after another. Going back through them in reverse is the chain rule."""

    layers: tuple[Layer, ...]

    def forward(self, x: Array, p: Any, context: Context, *, xp: Namespace) -> tuple[Array, Any]:
        passes = []
        for i, layer in enumerate(self.layers):
            passes.append(context.forward(i, layer, x, p, need_dx=context.need_dx or i > 0))
            x = passes[-1].y
        return x, passes

    def backward(self, dy: Array, passes: Any, p: Any, *, xp: Namespace) -> tuple[Array, Any]:
        gradients: list[Any] = [None] * len(passes)
        for i in reversed(range(len(passes))):
            dy, gradients[i] = back_through(self.layers[i], dy, passes[i], p[i], xp)
        return dy, gradients

    def wire(self, n_inputs: int, add: Callable[[Layer, int], int]) -> int:
        """Its number of outputs. `add` is called with each layer and its inputs, and gives its."""
        for layer in self.layers:
            n_inputs = add(layer, n_inputs)
        return n_inputs


@dataclass(frozen=True)
class Residual(Sequential):
    """Layers `f` with a way round them.

    forward    y  = x + f(x)
    backward   dx = dy + what f passes back
    """

    def forward(self, x: Array, p: Any, context: Context, *, xp: Namespace) -> tuple[Array, Any]:
        y, passes = super().forward(x, p, context, xp=xp)
        return x + y, passes

    def backward(self, dy: Array, passes: Any, p: Any, *, xp: Namespace) -> tuple[Array, Any]:
        dx, gradients = super().backward(dy, passes, p, xp=xp)
        return None if dx is None else dy + dx, gradients
