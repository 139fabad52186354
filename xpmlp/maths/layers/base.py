"""What a layer is, and what it is told of the pass that it takes part in."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.maths import contracts
from xpmlp.maths.layers.jets import Jet, plus
from xpmlp.maths.random import StepRandom
from xpmlp.validation import FormulaError

Shapes = dict[str, tuple[int, ...]]


class Parameter(NamedTuple):
    """One array of a network, and how training treats it."""

    name: str
    """The name in `MLP.parameters`: the layer's own, and how many earlier arrays share that."""
    shape: tuple[int, ...]
    rate: Any = 1.0
    """Multiplies the learning rate. Under a schedule it is a scalar array."""
    decay: float = 1.0
    """Multiplies the L2 penalty and weight decay."""
    frozen: bool = False
    """No optimizer changes it. Its layer still may, through `Context.keep`."""


class Layer(ABC):
    """A function of a batch `x` of shape (rows, inputs), with its hand-derived derivative.

    A layer holds no trained arrays. The model keeps those, and passes them in as the dict `p`.
    One layer that stands in two places of a network has the same arrays in both.
    """

    untrained: tuple[str, ...] = ()
    """The names of those of its arrays that need no gradient, such as a running mean."""

    def __init_subclass__(cls, **options: Any) -> None:
        """Derivatives belong to one `forward`. Inherited by another, they would be wrong."""
        super().__init_subclass__(**options)
        if "forward" in vars(cls) and "forward_along" not in vars(cls):
            cls.forward_along = Layer.forward_along  # type: ignore[method-assign]

    def init(self, n_inputs: int, rng: "np.random.Generator") -> Arrays:
        """The layer's starting arrays by name: NumPy scalars, vectors and matrices."""
        return {}

    @abstractmethod
    def forward(self, x: Array, p: Any, context: "Context", *, xp: Namespace) -> tuple[Array, Any]:
        """The output `y`, of shape (rows, outputs), and whatever `backward` needs."""

    @abstractmethod
    def backward(self, dy: Array, saved: Any, p: Any, *, xp: Namespace) -> tuple[Array, Any]:
        """dx = ∂L/∂x from dy = ∂L/∂y, and a dict with the gradient of each trained array."""

    def forward_along(self, x: Jet, saved: Any, p: Any, *, xp: Namespace) -> Jet:
        """Optional: y' and y'' along a direction, from x' and x''. The second may be None."""
        raise FormulaError(
            f"{type(self).__name__} has no derivatives along its inputs. Leave it out of this "
            "network, or give it forward_along and backward_along."
        )

    def backward_along(self, dy: Jet, x: Jet, saved: Any, p: Any, *, xp: Namespace) -> Any:
        """Optional: from the gradients for y' and y'', three things. None stands for zeros.

        They are the gradients for x' and x''; what this adds to dx; and a dict of what it adds to
        the gradients of the layer's arrays.
        """
        return Layer.forward_along(self, x, saved, p, xp=xp)

    def outline(self, n_inputs: int) -> tuple[Shapes, int]:
        """The shapes of the layer's arrays, and its number of outputs. By default, it is run."""
        p = contracts.starting_arrays(self, self.init(n_inputs, np.random.default_rng(0)))
        context, x = Context(np, Place(tuple(zip(p, p, strict=True)))), np.zeros((2, n_inputs))
        with np.errstate(all="ignore"):
            y, _ = contracts.output(self, self.forward(x, p, context, xp=np), x, None, np)
        return {name: array.shape for name, array in p.items()}, y.shape[1]

    def treat(self, name: str, parameter: Parameter) -> Parameter:
        """How the layer's array `name` is trained. By default, only matrices decay."""
        return parameter


class Place(NamedTuple):
    """Where a layer stands in a network: which arrays are its own, or those of layers inside it."""

    names: tuple[tuple[str, str], ...] = ()
    """Pairs of the layer's name for an array and the network's."""
    inner: tuple["Place", ...] = ()
    n_inputs: int = 0
    n_outputs: int = 0
    frozen: bool = False

    def arrays(self, parameters: Arrays) -> Any:
        """The layer's `p`, from the network's arrays. A container's is a list of its layers'."""
        if self.inner:
            return [place.arrays(parameters) for place in self.inner]
        return {own: parameters[name] for own, name in self.names}

    def all_names(self) -> set[str]:
        """The network's names for the arrays of the layer, and of all those inside it."""
        return {name for _, name in self.names}.union(*(x.all_names() for x in self.inner))

    def add_gradients(self, dp: Any, gradients: dict[str, Array]) -> None:
        """Add the layer's gradients `dp` to the network's. Those of a shared array add up."""
        for place, inner in zip(self.inner, dp, strict=False):
            place.add_gradients(inner, gradients)
        for own, name in self.names:
            if own in dp:
                gradients[name] = gradients[name] + dp[own] if name in gradients else dp[own]


class Pass(NamedTuple):
    """One layer's way forward: its input, its output, and what it saved for the way back."""

    x: Array
    y: Array
    saved: Any
    need_dx: bool = True
    extra: Array = None
    """What a loss on the derivatives along the inputs adds to dx."""


@dataclass
class Context:
    """What a layer's `forward` is told of the pass, and how it leaves more than an output."""

    xp: Namespace
    place: Place = field(default_factory=Place)
    training: bool = False
    """False in prediction and validation."""
    random: StepRandom = None  # type: ignore[assignment]
    """A generator for training, with `uniform(shape)` and `normal(shape)` for (rows, ...)."""
    need_dx: bool = True
    """If not, a built-in layer gives None for dx, which for the first is as big as the data."""
    weights: Array | None = None
    """The rows' sample weights, if they have any. A row of weight 0 should count for nothing."""
    statistics: dict[str, Array] = field(default_factory=dict)
    penalties: list[Array] = field(default_factory=list)
    tap: Callable[[Pass], Pass] | None = None

    def keep(self, name: str, value: Array) -> None:
        """In training, give one of the layer's `untrained` arrays a new value for later steps."""
        if self.training and not self.place.frozen:
            self.statistics[name] = value

    def add_penalty(self, terms: Array) -> Any:
        """In training, add to the loss a scalar, or the mean over the rows of each row's `terms`.

        It returns the factor that the terms have in the loss. Save that for `backward`, which
        must add their slopes times the factor.
        """
        if not self.training:
            return 0.0
        xp, s, factor = self.xp, self.weights, 1.0
        if terms.ndim:
            factor = 1 / terms.shape[0]
            factor = factor if s is None else factor * xp.mean(s, axis=1, keepdims=True)
        self.penalties.append(xp.sum(factor * (terms[:, None] if terms.ndim == 1 else terms)))
        return factor

    def through(self, i: int, layer: Layer, x: Array, p: Any, *, need_dx: bool = True) -> Pass:
        """Take `x` through the `i`th layer of a container, whose own context and `p` these are.

        `tap` sees the pass of each layer that holds no others, and may replace it.
        """
        (inner := object.__new__(Context)).__dict__.update(vars(self))
        place, xp = self.place.inner[i], self.xp
        inner.place, inner.need_dx = place, need_dx or not contracts.is_ours(layer)
        if place.inner:
            return Pass(x, *layer.forward(x, p[i], inner, xp=xp), need_dx)
        given, own = contracts.lent(layer, xp, x, p[i])
        inner.statistics, names = {}, dict(place.names)
        result = layer.forward(given, own, inner, xp=xp)
        y, saved = contracts.output(layer, result, x, place.n_outputs, xp)
        passed = Pass(x, y, saved, need_dx)
        for name, value in inner.statistics.items():
            value = contracts.kept(layer, name, value, own, xp)
            if names[name] in self.statistics:
                cure = "each place would need its own. Make a new layer for each"
                contracts.refuse(layer, f"forward keeps {name!r} in two places, but {cure}")
            self.statistics[names[name]] = value
        return self.tap(passed) if self.tap else passed


def back_through(layer: Layer, dy: Array, passed: Pass, p: Any, xp: Namespace) -> tuple[Array, Any]:
    """Take `dy` back through a layer: its dx, and the gradients of its arrays."""
    if not isinstance(p, dict):  # It is a container.
        return layer.backward(dy, passed.saved, p, xp=xp)
    result = layer.backward(*contracts.lent(layer, xp, dy, passed.saved, p), xp=xp)
    dx, dp = contracts.gradients(layer, result, passed.x, p, xp, need_dx=passed.need_dx)
    return plus(dx, passed.extra), dp
