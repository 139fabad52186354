"""Activations: `y = g(z)` going forward, and `dz` from `dy` coming back."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from xpmlp.arrays import Array, Namespace
from xpmlp.maths.calculus import Derivatives, composed, of_sigmoid, of_softplus, of_tanh, times_z
from xpmlp.maths.contracts import fitted, lent
from xpmlp.validation import FormulaError, check_field, count, editable


class Activation(ABC):
    """A function of a batch `z` of shape (rows, units), with its hand-derived derivative."""

    init: ClassVar[Any] = "glorot"
    """How the weights that feed it are drawn: a name, or a method `init(rng, shape)`."""

    @abstractmethod
    def forward(self, z: Array, *, xp: Namespace) -> Array:
        """y = g(z)"""

    @abstractmethod
    def backward(self, dy: Array, z: Array, y: Array, *, xp: Namespace) -> Array:
        """dz = ∂L/∂z, from dy = ∂L/∂y."""

    def derivatives(self, z: Array, y: Array, *, xp: Namespace) -> Derivatives:
        """Optional, if g is elementwise: g', g'' and g''' at z. The last two may be None for 0.

        `MLP.forward` needs them for derivatives along the inputs.
        """
        raise FormulaError(
            f"{type(self).__name__} has no derivatives along its inputs. Use an elementwise "
            "activation that has the method `derivatives`."
        )

    def __init_subclass__(cls, **options: Any) -> None:
        """Derivatives belong to one `forward`. Inherited by another, they would be wrong."""
        super().__init_subclass__(**options)
        if "forward" in vars(cls) and "derivatives" not in vars(cls):
            cls.derivatives = Activation.derivatives  # type: ignore[method-assign]


def activate(g: Activation, z: Array, xp: Namespace) -> Array:
    """`g.forward`, held to its contract."""
    return fitted(g, "forward gave y", g.forward(*lent(g, xp, z), xp=xp), z, xp)


def back_through_activation(g: Activation, dy: Array, z: Array, y: Array, xp: Namespace) -> Array:
    """`g.backward`, held to its contract."""
    return fitted(g, "backward gave dz", g.backward(*lent(g, xp, dy, z, y), xp=xp), z, xp)


def sigmoid(z: Array, *, xp: Namespace) -> Array:
    """1 / (1 + exp(-z)), arranged so that exp never overflows."""
    e = xp.exp(-xp.abs(z))
    return xp.where(z >= 0, 1.0, e) / (1 + e)


def softplus(z: Array, *, xp: Namespace) -> Array:
    """log(1 + exp(z)), arranged so that exp never overflows."""
    return xp.maximum(z, 0.0) + xp.log1p(xp.exp(-xp.abs(z)))


def log_softmax(z: Array, *, xp: Namespace) -> Array:
    """z - log(sum(exp(z))) along each row, which stays finite where softmax rounds to zero."""
    shifted = z - xp.max(z, axis=1, keepdims=True)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=1, keepdims=True))


@dataclass(frozen=True)
class Identity(Activation):
    """No activation.

    forward    y  = z
    backward   dz = dy
    """

    def forward(self, z: Array, *, xp: Namespace) -> Array:
        return z

    def backward(self, dy: Array, z: Array, y: Array, *, xp: Namespace) -> Array:
        return dy

    def derivatives(self, z: Array, y: Array, *, xp: Namespace) -> Derivatives:
        return 1.0, None, None


@dataclass(frozen=True)
class ReLU(Activation):
    """The rectifier. Its slope at zero is taken to be 0.

    forward    y  = max(z, 0)
    backward   dz = dy where z > 0, else 0
    """

    init = "he"

    def forward(self, z: Array, *, xp: Namespace) -> Array:
        return xp.maximum(z, 0.0)

    def backward(self, dy: Array, z: Array, y: Array, *, xp: Namespace) -> Array:
        # y > 0 exactly where z > 0, and the next layer needs y anyway, so z need not be kept.
        return xp.where(y > 0, dy, 0.0)

    def derivatives(self, z: Array, y: Array, *, xp: Namespace) -> Derivatives:
        return self.backward(xp.ones_like(z), z, y, xp=xp), None, None


@editable
@dataclass(frozen=True)
class LeakyReLU(Activation):
    """A rectifier that lets a little through below zero.

    forward    y  = z  where z > 0, else slope * z
    backward   dz = dy where z > 0, else slope * dy
    """

    slope: float = 0.01
    init = "he"

    def __post_init__(self) -> None:
        check_field(self, "slope")

    def forward(self, z: Array, *, xp: Namespace) -> Array:
        return xp.where(z > 0, z, self.slope * z)

    def backward(self, dy: Array, z: Array, y: Array, *, xp: Namespace) -> Array:
        return xp.where(y > 0, dy, self.slope * dy)

    def derivatives(self, z: Array, y: Array, *, xp: Namespace) -> Derivatives:
        return self.backward(xp.ones_like(z), z, y, xp=xp), None, None


@dataclass(frozen=True)
class Sigmoid(Activation):
    """The logistic function: each unit is a probability of its own.

    forward    y  = 1 / (1 + exp(-z))
    backward   dz = dy * y * (1 - y)
    """

    def forward(self, z: Array, *, xp: Namespace) -> Array:
        return sigmoid(z, xp=xp)

    def backward(self, dy: Array, z: Array, y: Array, *, xp: Namespace) -> Array:
        return dy * y * (1 - y)

    def derivatives(self, z: Array, y: Array, *, xp: Namespace) -> Derivatives:
        return of_sigmoid(y)


@dataclass(frozen=True)
class Tanh(Activation):
    """The hyperbolic tangent.

    forward    y  = tanh(z)
    backward   dz = dy * (1 - y²)
    """

    def forward(self, z: Array, *, xp: Namespace) -> Array:
        return xp.tanh(z)

    def backward(self, dy: Array, z: Array, y: Array, *, xp: Namespace) -> Array:
        return dy * (1 - y * y)

    def derivatives(self, z: Array, y: Array, *, xp: Namespace) -> Derivatives:
        return of_tanh(y)


@dataclass(frozen=True)
class Softmax(Activation):
    """Each row becomes one probability distribution. The sums run along the row.

    forward    y  = exp(z) / sum(exp(z))
    backward   dz = y * (dy - sum(dy * y))
    """

    def forward(self, z: Array, *, xp: Namespace) -> Array:
        # The shift cancels in the ratio, and keeps exp from overflowing.
        e = xp.exp(z - xp.max(z, axis=1, keepdims=True))
        return e / xp.sum(e, axis=1, keepdims=True)

    def backward(self, dy: Array, z: Array, y: Array, *, xp: Namespace) -> Array:
        return y * (dy - xp.sum(dy * y, axis=1, keepdims=True))


@dataclass(frozen=True)
class GELU(Activation):
    """The Gaussian error linear unit, in its tanh form: the Array API has no erf.

    forward    y  = z (1 + t) / 2,   where t = tanh(u) and u = C (z + K z³)
    backward   dz = dy * ((1 + t) + z (1 - t²) u') / 2,   where u' = C (1 + 3 K z²)
    """

    init = "he"
    C = math.sqrt(2 / math.pi)
    K = 0.044715

    def forward(self, z: Array, *, xp: Namespace) -> Array:
        return z * (1 + self._t(z, xp)) * 0.5

    def backward(self, dy: Array, z: Array, y: Array, *, xp: Namespace) -> Array:
        t = self._t(z, xp)
        du = self.C * (1 + 3 * self.K * z * z)
        return dy * ((1 + t) + z * (1 - t * t) * du) * 0.5

    def derivatives(self, z: Array, y: Array, *, xp: Namespace) -> Derivatives:
        t, k = self._t(z, xp), self.C * self.K
        slopes = composed(of_tanh(t), (self.C + 3 * k * z * z, 6 * k * z, 6 * k))
        return times_z(z, (1 + t) / 2, (slopes[0] / 2, slopes[1] / 2, slopes[2] / 2))

    def _t(self, z: Array, xp: Namespace) -> Array:
        return xp.tanh(self.C * (z + self.K * z * z * z))


@dataclass(frozen=True)
class SiLU(Activation):
    """The sigmoid linear unit, also called swish.

    forward    y  = z * s,   where s = sigmoid(z)
    backward   dz = dy * (s + y (1 - s))
    """

    init = "he"

    def forward(self, z: Array, *, xp: Namespace) -> Array:
        return z * sigmoid(z, xp=xp)

    def backward(self, dy: Array, z: Array, y: Array, *, xp: Namespace) -> Array:
        s = sigmoid(z, xp=xp)
        return dy * (s + y * (1 - s))

    def derivatives(self, z: Array, y: Array, *, xp: Namespace) -> Derivatives:
        s = sigmoid(z, xp=xp)
        return times_z(z, s, of_sigmoid(s))


@editable
@dataclass(frozen=True)
class ELU(Activation):
    """The exponential linear unit. SELU is this with the constants that keep variance at 1.

    forward    y  = scale * z  where z > 0, else scale * alpha * (exp(z) - 1)
    backward   dz = scale * dy where z > 0, else dy * (y + scale * alpha)
    """

    alpha: float = 1.0
    scale: float = 1.0
    init = "he"

    def __post_init__(self) -> None:
        check_field(self, "alpha")
        check_field(self, "scale", strict=True)

    def forward(self, z: Array, *, xp: Namespace) -> Array:
        # `where` computes both sides, so the minimum keeps the unused one from overflowing.
        return self.scale * xp.where(z > 0, z, self.alpha * xp.expm1(xp.minimum(z, 0.0)))

    def backward(self, dy: Array, z: Array, y: Array, *, xp: Namespace) -> Array:
        return dy * xp.where(y > 0, self.scale, y + self.scale * self.alpha)

    def derivatives(self, z: Array, y: Array, *, xp: Namespace) -> Derivatives:
        below = xp.where(y > 0, 0.0, y + self.scale * self.alpha)
        return xp.where(y > 0, self.scale, below), below, below


@editable
@dataclass(frozen=True)
class SELU(ELU):
    """The scaled exponential linear unit (Klambauer et al., 2017)."""

    alpha: float = 1.6732632423543772
    scale: float = 1.0507009873554805
    init = "lecun"


@dataclass(frozen=True)
class Softplus(Activation):
    """A smooth ramp.

    forward    y  = log(1 + exp(z))
    backward   dz = dy * sigmoid(z) = dy * (1 - exp(-y))
    """

    init = "he"

    def forward(self, z: Array, *, xp: Namespace) -> Array:
        return softplus(z, xp=xp)

    def backward(self, dy: Array, z: Array, y: Array, *, xp: Namespace) -> Array:
        # Written as 1 - exp(-y), the slope would round to zero for tiny y.
        return dy * -xp.expm1(-y)

    def derivatives(self, z: Array, y: Array, *, xp: Namespace) -> Derivatives:
        return of_softplus(sigmoid(z, xp=xp))


@dataclass(frozen=True)
class Mish(Activation):
    """A smooth rectifier that dips below zero.

    forward    y  = z * t,   where t = tanh(softplus(z)) = n / (n + 2), n = e (e + 2), e = exp(z)
    backward   dz = dy * (t + 4 z e (e + 1) / (n + 2)²)
    """

    init = "he"

    def forward(self, z: Array, *, xp: Namespace) -> Array:
        return z * self._parts(z, xp)[0]

    def backward(self, dy: Array, z: Array, y: Array, *, xp: Namespace) -> Array:
        t, rest = self._parts(z, xp)
        return dy * (t + rest)

    def derivatives(self, z: Array, y: Array, *, xp: Namespace) -> Derivatives:
        t, _ = self._parts(z, xp)
        return times_z(z, t, composed(of_tanh(t), of_softplus(sigmoid(z, xp=xp))))

    def _parts(self, z: Array, xp: Namespace) -> tuple[Array, Array]:
        z = xp.minimum(z, 21.0)  # From here on t rounds to 1, and n could overflow.
        e = xp.exp(z)
        n = e * (e + 2)
        r = 1 / (n + 2)
        return n * r, 4 * z * (e * r) * ((e + 1) * r)


@dataclass(frozen=True)
class Exp(Activation):
    """The exponential: an output layer for rates and counts.

    forward    y  = exp(z)
    backward   dz = dy * y
    """

    def forward(self, z: Array, *, xp: Namespace) -> Array:
        return xp.exp(z)

    def backward(self, dy: Array, z: Array, y: Array, *, xp: Namespace) -> Array:
        return dy * y

    def derivatives(self, z: Array, y: Array, *, xp: Namespace) -> Derivatives:
        return y, y, y


@editable
@dataclass(frozen=True)
class Sin(Activation):
    """A wave, as in SIREN (Sitzmann et al., 2020), whose rule draws the weights that feed it.

    forward    y  = sin(omega z)
    backward   dz = dy * omega cos(omega z)
    """

    omega: float = 1.0

    def __post_init__(self) -> None:
        check_field(self, "omega", strict=True)

    def init(self, rng: Any, shape: tuple[int, int]) -> Array:
        return rng.uniform(-1, 1, shape) * math.sqrt(6 / shape[0]) / self.omega

    def forward(self, z: Array, *, xp: Namespace) -> Array:
        return xp.sin(self.omega * z)

    def backward(self, dy: Array, z: Array, y: Array, *, xp: Namespace) -> Array:
        return dy * self.omega * xp.cos(self.omega * z)

    def derivatives(self, z: Array, y: Array, *, xp: Namespace) -> Derivatives:
        slope, square = self.omega * xp.cos(self.omega * z), self.omega * self.omega
        return slope, -square * y, -square * slope


@editable
@dataclass(frozen=True)
class TopK(Activation):
    """Keeps the `k` largest of each row, and any that tie with the least of those.

    forward    y  = z  where z is among them, else 0
    backward   dz = dy where z is among them, else 0
    """

    k: int = 1

    def __post_init__(self) -> None:
        vars(self)["k"] = count("k", self.k)

    def forward(self, z: Array, *, xp: Namespace) -> Array:
        return xp.where(self._is_kept(z, xp), z, 0.0)

    def backward(self, dy: Array, z: Array, y: Array, *, xp: Namespace) -> Array:
        return xp.where(self._is_kept(z, xp), dy, 0.0)

    def derivatives(self, z: Array, y: Array, *, xp: Namespace) -> Derivatives:
        return self.backward(xp.ones_like(z), z, y, xp=xp), None, None

    def _is_kept(self, z: Array, xp: Namespace) -> Array:
        # Written so that NaN is kept, and shows.
        return ~(z < xp.sort(z, axis=1)[:, -min(self.k, z.shape[1])][:, None])


ACTIVATIONS: dict[str, Activation] = {
    "identity": Identity(),
    "relu": ReLU(),
    "leaky_relu": LeakyReLU(),
    "sigmoid": Sigmoid(),
    "tanh": Tanh(),
    "softmax": Softmax(),
    "gelu": GELU(),
    "silu": SiLU(),
    "elu": ELU(),
    "selu": SELU(),
    "softplus": Softplus(),
    "mish": Mish(),
    "exp": Exp(),
    "sin": Sin(),
    "top_k": TopK(),
}
