"""Layers made of other layers. Their `p` and their gradients are lists, with an entry for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

from xpmlp.arrays import Array, Namespace
from xpmlp.maths.activations import ACTIVATIONS, Activation
from xpmlp.maths.layers.base import Context, Layer, back_through
from xpmlp.maths.layers.dense import Activate
from xpmlp.validation import formula


@dataclass(frozen=True)
class Container(Layer):
    """A layer that holds `layers`. An activation, its name, or a list may stand for one."""

    layers: Sequence[Any]

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", as_layers(self.layers))

    def wire(self, n_inputs: int, place: Callable[[Layer, int], int]) -> int:
        """The container's number of outputs. `place(layer, n_inputs)` gives a layer's."""
        for layer in self.layers:
            n_inputs = place(layer, n_inputs)
        return n_inputs


@dataclass(frozen=True)
class Sequential(Container):
    """Layers one after another. Going back through them in reverse is the chain rule."""

    def forward(self, x: Array, p: Any, context: Context, *, xp: Namespace) -> tuple[Array, Any]:
        passes = []
        for i, layer in enumerate(self.layers):
            passes.append(context.through(i, layer, x, p, need_dx=context.need_dx or i > 0))
            x = passes[-1].y
        return x, passes

    def backward(self, dy: Array, passes: Any, p: Any, *, xp: Namespace) -> tuple[Array, Any]:
        gradients: list[Any] = [None] * len(passes)
        for i in reversed(range(len(passes))):
            dy, gradients[i] = back_through(self.layers[i], dy, passes[i], p[i], xp)
        return dy, gradients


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

    def wire(self, n_inputs: int, place: Callable[[Layer, int], int]) -> int:
        if (n_outputs := super().wire(n_inputs, place)) != n_inputs:
            raise ValueError(
                f"A Residual takes {n_inputs} inputs, but its layers give {n_outputs} outputs to "
                f"add to them. End it in Dense({n_inputs})."
            )
        return n_inputs


@dataclass(frozen=True)
class Parallel(Container):
    """Each of the layers gets the whole input, and their outputs are put side by side.

    forward    y  = [f(x), g(x), ...]
    backward   dx = the sum of what each passes back from its own columns of dy
    """

    def forward(self, x: Array, p: Any, context: Context, *, xp: Namespace) -> tuple[Array, Any]:
        branches = enumerate(self.layers)
        passes = [context.through(i, f, x, p, need_dx=context.need_dx) for i, f in branches]
        return xp.concat([passed.y for passed in passes], axis=1), passes

    def backward(self, dy: Array, passes: Any, p: Any, *, xp: Namespace) -> tuple[Array, Any]:
        backs, stop = [], 0
        for layer, passed, own in zip(self.layers, passes, p, strict=True):
            start, stop = stop, stop + passed.y.shape[1]
            backs.append(back_through(layer, dy[:, start:stop], passed, own, xp))
        dxs, gradients = zip(*backs, strict=True)
        return reduce(add, dxs) if passes[0].need_dx else None, gradients

    def wire(self, n_inputs: int, place: Callable[[Layer, int], int]) -> int:
        return sum(place(layer, n_inputs) for layer in self.layers)


def as_layers(items: Any) -> tuple[Layer, ...]:
    """A user's list as layers: an activation or its name is `Activate`, and a list `Sequential`."""
    if not isinstance(items, list | tuple) or not items:
        raise ValueError(f'layers={items!r} is not valid. Pass a list, as in [Dense(8), "relu"].')
    return tuple(map(_as_layer, items))


def _as_layer(item: Any) -> Layer:
    if isinstance(item, Layer):
        return item
    if isinstance(item, list | tuple):
        return Sequential(item)
    if isinstance(item, type) and issubclass(item, Layer):
        raise ValueError(f"layers holds the class {item.__name__}. Pass {item.__name__}(...).")
    if isinstance(item, int):
        raise ValueError(f"layers holds the number {item}. Pass Dense({item}).")
    return Activate(formula("a layer", item, Activation, ACTIVATIONS))
