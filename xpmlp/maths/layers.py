"""Layers: each passes a batch forward, and the gradient of the loss back.

A layer holds no arrays. It names its parameters, and finds their values in the `Context`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.maths.activations import Activation


@dataclass(frozen=True)
class Parameter:
    """A named array of a layer, and how training treats it."""

    name: str
    shape: tuple[int, ...]
    start: float = 0.0
    """What a vector is filled with at first. Matrices are drawn at random."""
    rate: Array = 1.0
    """Multiplies the learning rate. Under a schedule it is a scalar array."""
    decay: float = 1.0
    """Multiplies the L2 penalty and weight decay."""
    frozen: bool = False
    """No optimizer changes it. Its layer still may, through `Forward.state`."""


@dataclass(frozen=True)
class Context:
    """What all the layers share during one pass."""

    xp: Namespace
    values: Arrays
    training: bool = False
    positions: Array = None
    """In training, a different int64 for each row of the batch."""


@dataclass(frozen=True)
class Forward:
    """A layer's input and output, kept for the way back."""

    x: Array
    y: Array
    inner: tuple["Forward", ...] = ()
    state: Arrays = field(default_factory=dict)
    """New values for untrained parameters, such as a running mean."""


@dataclass(frozen=True)
class Backward:
    """The gradients of the loss with respect to a layer's input and its parameters."""

    dx: Array
    gradients: Arrays = field(default_factory=dict)
    inner: tuple["Backward", ...] = ()


class Layer(ABC):
    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return ()

    @property
    def statistics(self) -> tuple[Parameter, ...]:
        """Those of its parameters that `forward` gives new values for."""
        return ()

    @abstractmethod
    def forward(self, x: Array, context: Context) -> Forward: ...

    @abstractmethod
    def backward(self, dy: Array, kept: Forward, context: Context, *, need_dx: bool) -> Backward:
        """Unless `need_dx` is set, `dx` may be None: for a first layer it is as big as the data."""


@dataclass(frozen=True)
class Dense(Layer):
    """Every input feeds every output. `w` is (inputs, outputs) and `b` is (outputs,).

    forward    z  = x @ w + b
    backward   dw = x.T @ dz      db = sum(dz, axis=0)      dx = dz @ w.T
    """

    w: Parameter
    b: Parameter

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.w, self.b

    def weights(self, context: Context) -> Array:
        return context.values[self.w.name]

    def forward(self, x: Array, context: Context) -> Forward:
        return Forward(x, x @ self.weights(context) + context.values[self.b.name])

    def backward(self, dz: Array, kept: Forward, context: Context, *, need_dx: bool) -> Backward:
        dw = kept.x.T @ dz
        db = context.xp.sum(dz, axis=0)
        dx = dz @ self.weights(context).T if need_dx else None
        return Backward(dx, {self.w.name: dw, self.b.name: db})


@dataclass(frozen=True)
class Activate(Layer):
    """An activation, as a layer."""

    activation: Activation

    def forward(self, z: Array, context: Context) -> Forward:
        return Forward(z, as_dtype_of(z, self.activation.forward(z, xp=context.xp), context.xp))

    def backward(self, dy: Array, kept: Forward, context: Context, *, need_dx: bool) -> Backward:
        dz = self.activation.backward(dy, kept.x, kept.y, xp=context.xp)
        return Backward(as_dtype_of(dy, dz, context.xp))


@dataclass(frozen=True)
class Sequential(Layer):
    """Layers one after another. Going back through them in reverse is the chain rule."""

    layers: tuple[Layer, ...]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(parameter for layer in self.layers for parameter in layer.parameters)

    def forward(self, x: Array, context: Context) -> Forward:
        inner, y = [], x
        for layer in self.layers:
            inner.append(layer.forward(y, context))
            y = inner[-1].y
        state = {name: value for kept in inner for name, value in kept.state.items()}
        return Forward(x, y, tuple(inner), state)

    def backward(self, dy: Array, kept: Forward, context: Context, *, need_dx: bool) -> Backward:
        inner: list[Backward] = []
        for i, layer in reversed(list(enumerate(self.layers))):
            inner.insert(0, layer.backward(dy, kept.inner[i], context, need_dx=need_dx or i > 0))
            dy = inner[0].dx
        gradients = {name: value for back in inner for name, value in back.gradients.items()}
        return Backward(dy, gradients, tuple(inner))


@dataclass(frozen=True)
class Residual(Sequential):
    """Layers `f` with a way round them.

    forward    y  = x + f(x)
    backward   dx = dy + what f passes back
    """

    def forward(self, x: Array, context: Context) -> Forward:
        kept = super().forward(x, context)
        return replace(kept, y=x + kept.y)

    def backward(self, dy: Array, kept: Forward, context: Context, *, need_dx: bool) -> Backward:
        back = super().backward(dy, kept, context, need_dx=need_dx)
        return replace(back, dx=dy + back.dx) if need_dx else back


def as_dtype_of(like: Array, value: Array, xp: Namespace) -> Array:
    """A NumPy float64 in a user's formula, such as `np.sqrt(2)`, would widen a float32 network."""
    return xp.astype(value, like.dtype, copy=False)
