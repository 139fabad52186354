"""Losses: how wrong each output `a` is for its target `y`, and the derivative `da`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from xpmlp.arrays import Array, Namespace
from xpmlp.maths.activations import log_softmax, softplus
from xpmlp.validation import check_field, count, editable, number

TINY = 1e-30
"""Stands in for an output that has rounded to zero, in a divisor or a logarithm."""


class Loss(ABC):
    """One term per output. A row's loss is the sum of its terms; a batch's is the mean of those.

    `z` (the last layer's input to its activation), `a` and `y` all have shape (rows, outputs). A
    loss whose terms mix the outputs may give fewer of them, such as one a row.
    """

    outputs: ClassVar[tuple[str, ...]] = ()
    """The last activations that it is defined for, if not all. The first is the default."""

    link: ClassVar[str | None] = None
    """The canonical link: the last activation after which the chain rule gives dz = a - y."""

    targets: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    """The lowest and highest valid `y`."""

    target_width: int | None = None
    """The number of columns of `y`, if that is not the number of outputs."""

    @property
    def output_width(self) -> int | None:
        """The number of outputs that the loss needs, unless any will do."""
        return None

    def __init_subclass__(cls, **options: Any) -> None:
        """A link is a fact about one formula. Inherited by another, it would bypass `backward`."""
        super().__init_subclass__(**options)
        linked: Any = next(base for base in cls.__mro__ if "link" in vars(base))
        if (cls.forward, cls.backward) != (linked.forward, linked.backward):
            cls.link = None

    @abstractmethod
    def forward(self, z: Array, a: Array, y: Array, *, xp: Namespace) -> Array:
        """The loss's terms for each row."""

    @abstractmethod
    def backward(self, a: Array, y: Array, *, xp: Namespace) -> Array:
        """The derivative of each row's sum of terms for `a`, with the shape of `a`."""


@dataclass(frozen=True)
class BinaryCrossEntropy(Loss):
    """The loss for one yes-or-no label per output. From z, so saturation does no harm.

    forward    -y log(a) - (1 - y) log(1 - a) = softplus(z) - y z
    backward   (a - y) / (a (1 - a))
    """

    outputs = ("sigmoid",)
    link = "sigmoid"
    targets = (0.0, 1.0)

    def forward(self, z: Array, a: Array, y: Array, *, xp: Namespace) -> Array:
        return softplus(z, xp=xp) - y * z

    def backward(self, a: Array, y: Array, *, xp: Namespace) -> Array:
        return (a - y) / xp.maximum(a * (1 - a), TINY)


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """The loss for one class per row, where a row of y sums to 1. It is computed from z.

    forward    -y log(a)
    backward   -y / a
    """

    outputs = ("softmax",)
    link = "softmax"
    targets = (0.0, 1.0)

    def forward(self, z: Array, a: Array, y: Array, *, xp: Namespace) -> Array:
        return -y * log_softmax(z, xp=xp)

    def backward(self, a: Array, y: Array, *, xp: Namespace) -> Array:
        return -y / xp.maximum(a, TINY)


@dataclass(frozen=True)
class SquaredError(Loss):
    """Least squares.

    forward    (a - y)² / 2
    backward   a - y
    """

    def forward(self, z: Array, a: Array, y: Array, *, xp: Namespace) -> Array:
        return 0.5 * (a - y) * (a - y)

    def backward(self, a: Array, y: Array, *, xp: Namespace) -> Array:
        return a - y


@dataclass(frozen=True)
class AbsoluteError(Loss):
    """Fits the median. Its slope at a = y is taken to be 0.

    forward    |a - y|
    backward   sign(a - y)
    """

    def forward(self, z: Array, a: Array, y: Array, *, xp: Namespace) -> Array:
        return xp.abs(a - y)

    def backward(self, a: Array, y: Array, *, xp: Namespace) -> Array:
        # xp.sign makes CuPy wait for the GPU.
        return xp.astype(a > y, a.dtype) - xp.astype(a < y, a.dtype)


@editable
@dataclass(frozen=True)
class Huber(Loss):
    """Squared error within `delta` of the target, and a straight line beyond.

    forward    c (a - y - c / 2),   where c is a - y clipped to ±delta
    backward   c
    """

    delta: float = 1.0

    def __post_init__(self) -> None:
        check_field(self, "delta", strict=True)

    def forward(self, z: Array, a: Array, y: Array, *, xp: Namespace) -> Array:
        c = self.backward(a, y, xp=xp)
        return c * (a - y - 0.5 * c)

    def backward(self, a: Array, y: Array, *, xp: Namespace) -> Array:
        return xp.minimum(xp.maximum(a - y, -self.delta), self.delta)


@editable
@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss, which fits the quantile `q`. Its slope at a = y is taken to be -q.

    forward    (a - y) (1 - q) where a > y, else (y - a) q
    backward   1 - q where a > y, else -q
    """

    q: float = 0.5

    def __post_init__(self) -> None:
        check_field(self, "q", 0, 1, strict=True)

    def forward(self, z: Array, a: Array, y: Array, *, xp: Namespace) -> Array:
        return (a - y) * self.backward(a, y, xp=xp)

    def backward(self, a: Array, y: Array, *, xp: Namespace) -> Array:
        return xp.astype(a > y, a.dtype) - self.q


@dataclass(frozen=True)
class Quantiles(Loss):
    """The pinball loss for several quantiles `qs` of one target, with an output for each.

    forward    (a - y) (1 - q) where a > y, else (y - a) q
    backward   1 - q where a > y, else -q
    """

    qs: Sequence[float] = (0.1, 0.5, 0.9)
    target_width = 1

    def __post_init__(self) -> None:
        if not isinstance(self.qs, Iterable) or not (qs := tuple(self.qs)):
            raise ValueError(f"qs={self.qs!r} is not valid. Pass a list, as in [0.1, 0.5, 0.9].")
        vars(self)["qs"] = tuple(number("qs", q, 0, 1, strict=True) for q in qs)

    @property
    def output_width(self) -> int:
        return len(self.qs)

    def forward(self, z: Array, a: Array, y: Array, *, xp: Namespace) -> Array:
        return (a - y) * self.backward(a, y, xp=xp)

    def backward(self, a: Array, y: Array, *, xp: Namespace) -> Array:
        qs = xp.asarray([float(q) for q in self.qs], dtype=a.dtype, device=a.device)
        return xp.astype(a > y, a.dtype) - qs


@dataclass(frozen=True)
class Gaussian(Loss):
    """Minus the log likelihood of a normal distribution, for each of `target_width` targets.

    The first half of the outputs are the means m, and the second the log deviations s.

    forward    r² / 2 + s + log(2π) / 2,   where r = (y - m) exp(-s)
    backward   [-r exp(-s), 1 - r²]
    """

    target_width: int = 1

    def __post_init__(self) -> None:
        vars(self)["target_width"] = count("target_width", self.target_width)

    @property
    def output_width(self) -> int:
        return 2 * self.target_width

    def forward(self, z: Array, a: Array, y: Array, *, xp: Namespace) -> Array:
        m, s = a[:, : self.target_width], a[:, self.target_width :]
        r = (y - m) * xp.exp(-s)
        return 0.5 * r * r + s + 0.5 * math.log(2 * math.pi)

    def backward(self, a: Array, y: Array, *, xp: Namespace) -> Array:
        m, s = a[:, : self.target_width], a[:, self.target_width :]
        r = (y - m) * xp.exp(-s)
        return xp.concat([-r * xp.exp(-s), 1 - r * r], axis=1)


@dataclass(frozen=True)
class Poisson(Loss):
    """For counts `y` at the rate `a`: half the Poisson deviance, which is 0 where a = y.

    forward    y log(y / a) - y + a
    backward   1 - y / a
    """

    outputs = ("exp", "softplus")
    link = "exp"
    targets = (0.0, math.inf)

    def forward(self, z: Array, a: Array, y: Array, *, xp: Namespace) -> Array:
        return y * (xp.log(xp.maximum(y, TINY)) - xp.log(xp.maximum(a, TINY))) - y + a

    def backward(self, a: Array, y: Array, *, xp: Namespace) -> Array:
        return 1 - y / xp.maximum(a, TINY)


LOSSES: dict[str, Loss] = {
    "binary_cross_entropy": BinaryCrossEntropy(),
    "cross_entropy": CrossEntropy(),
    "squared_error": SquaredError(),
    "absolute_error": AbsoluteError(),
    "huber": Huber(),
    "quantile": Quantile(),
    "quantiles": Quantiles(),
    "gaussian": Gaussian(),
    "poisson": Poisson(),
}
