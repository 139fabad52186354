"""Optimizers: how a parameter `w` moves, given its gradient `dw`."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.maths.layers.base import Parameter
from xpmlp.validation import check_field, editable, flag


class OptimizerState(NamedTuple):
    """What an optimizer has learnt of a network. Its dicts go by the names of the parameters."""

    kind: str | None
    """The class whose `update` wrote it, if that is known."""
    t: Array
    """The number of steps taken, as an int64 scalar."""
    slots: dict[str, dict[str, Array]]
    """For each of the optimizer's slots, an array for each parameter."""
    skipped: dict[str, Array]
    """For each parameter that has been frozen, how many of those steps it took no part in."""
    averages: dict[str, Array] | None = None
    """The moving average of each parameter, if the optimizer has an `ema`."""


class Optimizer(ABC):
    """An update rule. It holds no state: the model keeps that, and passes it in."""

    clip_norm: float | None = None
    """If all the gradients together have a 2-norm above this, they are scaled down to it."""
    ema: float | None = None
    """The decay of a moving average of the parameters, which `MLP.averaged` gives."""

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of the arrays that the optimizer keeps for each parameter. They start at 0."""
        return ()

    def slot_shape(self, slot: str, parameter: Parameter) -> tuple[int, ...]:
        """The shape of one of a parameter's slots: by default the parameter's, and at most 2-D."""
        return parameter.shape

    @abstractmethod
    def update(
        self, w: Array, dw: Array, slots: Arrays, t: Array, parameter: Parameter, *, xp: Namespace
    ) -> tuple[Array, Arrays]:
        """The new `w` and slots after this parameter's step `t`, which counts from 1.

        A schedule acts through `parameter.rate`. Multiply the learning rate by that; or else leave
        it unread, and the whole step from `w` is multiplied by it.
        """


@dataclass(frozen=True, kw_only=True)
class _BuiltIn(Optimizer):
    clip_norm: float | None = field(default=None, repr=False)
    ema: float | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_field(self, "learning_rate")
        check_field(self, "weight_decay")
        if self.clip_norm is not None:
            check_field(self, "clip_norm", strict=True)
        if self.ema is not None:
            check_field(self, "ema", 0, 1)


@editable
@dataclass(frozen=True)
class SGD(_BuiltIn):
    """Gradient descent, plain or with momentum.

    plain       w ← w - rate * dw
    momentum    v ← momentum * v - rate * dw,   w ← w + v
    Nesterov    the same v,                     w ← w + momentum * v - rate * dw

    Before any of these, w ← w (1 - rate * weight_decay).

    >>> SGD(0.1, momentum=0.9, nesterov=True).slots
    ('velocity',)
    """

    learning_rate: float = 0.01
    momentum: float = 0.0
    nesterov: bool = False
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_field(self, "momentum", 0, 1)
        flag("nesterov", self.nesterov)

    @property
    def slots(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def update(
        self, w: Array, dw: Array, slots: Arrays, t: Array, parameter: Parameter, *, xp: Namespace
    ) -> tuple[Array, Arrays]:
        rate = self.learning_rate * parameter.rate
        w, descent = _decayed(w, rate, self.weight_decay * parameter.decay), -rate * dw
        if not self.momentum:
            return w + descent, {}
        v = self.momentum * slots["velocity"] + descent
        return w + (self.momentum * v + descent if self.nesterov else v), {"velocity": v}


@editable
@dataclass(frozen=True)
class Adam(_BuiltIn):
    """Adam (Kingma and Ba, 2015), with the bias correction folded into the step size.

    m ← beta1 * m + (1 - beta1) * dw
    v ← beta2 * v + (1 - beta2) * dw²
    w ← w (1 - rate * weight_decay) - size * m / (sqrt(v) + eps)
        where size = rate * sqrt(1 - beta2^t) / (1 - beta1^t)

    >>> Adam(3e-4).slots
    ('m', 'v')
    """

    learning_rate: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_field(self, "beta1", 0, 1)
        check_field(self, "beta2", 0, 1)
        check_field(self, "eps", 1e-37)  # Smaller is flushed to zero in float32, giving 0 / 0.

    @property
    def slots(self) -> tuple[str, ...]:
        return "m", "v"

    def update(
        self, w: Array, dw: Array, slots: Arrays, t: Array, parameter: Parameter, *, xp: Namespace
    ) -> tuple[Array, Arrays]:
        rate = self.learning_rate * parameter.rate
        size = rate * xp.sqrt(correction(self.beta2, t, xp)) / correction(self.beta1, t, xp)
        m = self.beta1 * slots["m"] + (1 - self.beta1) * dw
        v = self.beta2 * slots["v"] + (1 - self.beta2) * dw * dw
        w = _decayed(w, rate, self.weight_decay * parameter.decay)
        return w - size * m / (xp.sqrt(v) + self.eps), {"m": m, "v": v}


@editable
@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with its weight decay switched on (Loshchilov and Hutter, 2019)."""

    weight_decay: float = 0.01


@editable
@dataclass(frozen=True)
class RMSprop(_BuiltIn):
    """Each step is divided by the recent root mean square of the gradient.

    v ← rho * v + (1 - rho) * dw²
    w ← w (1 - rate * weight_decay) - rate * dw / (sqrt(v) + eps)
    """

    learning_rate: float = 1e-3
    rho: float = 0.9
    eps: float = 1e-8
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_field(self, "rho", 0, 1)
        check_field(self, "eps", 1e-37)

    @property
    def slots(self) -> tuple[str, ...]:
        return ("v",)

    def update(
        self, w: Array, dw: Array, slots: Arrays, t: Array, parameter: Parameter, *, xp: Namespace
    ) -> tuple[Array, Arrays]:
        rate = self.learning_rate * parameter.rate
        v = self.rho * slots["v"] + (1 - self.rho) * dw * dw
        w = _decayed(w, rate, self.weight_decay * parameter.decay)
        return w - rate * dw / (xp.sqrt(v) + self.eps), {"v": v}


@editable
@dataclass(frozen=True)
class Muon(AdamW):
    """Momentum made orthogonal (Jordan et al., 2024) for dense weights, and AdamW for the rest.

    m ← momentum * m + dw
    w ← w (1 - rate * weight_decay) - rate * 0.2 sqrt(max(w.shape)) * orthogonal(dw + momentum * m)

    That factor gives a step about as large as AdamW's (Liu et al., 2025), so one rate serves both.
    """

    momentum: float = 0.95

    def __post_init__(self) -> None:
        super().__post_init__()
        check_field(self, "momentum", 0, 1)

    def slot_shape(self, slot: str, parameter: Parameter) -> tuple[int, ...]:
        return (1,) if slot == "v" and _is_dense_matrix(parameter) else parameter.shape

    def update(
        self, w: Array, dw: Array, slots: Arrays, t: Array, parameter: Parameter, *, xp: Namespace
    ) -> tuple[Array, Arrays]:
        if not _is_dense_matrix(parameter):
            return super().update(w, dw, slots, t, parameter, xp=xp)
        rate, m = self.learning_rate * parameter.rate, self.momentum * slots["m"] + dw
        step = 0.2 * math.sqrt(max(w.shape)) * orthogonal(dw + self.momentum * m, xp)
        w = _decayed(w, rate, self.weight_decay * parameter.decay)
        return w - rate * step, {"m": m, "v": slots["v"]}


def orthogonal(x: Array, xp: Namespace) -> Array:
    """`x` with its singular values brought near 1, by five Newton-Schulz iterations."""
    x, is_tall = x / (xp.sqrt(xp.sum(x * x)) + 1e-7), x.shape[0] > x.shape[1]
    for _ in range(5):
        gram = x.T @ x if is_tall else x @ x.T  # The smaller of the two.
        factor = -4.775 * gram + 2.0315 * (gram @ gram)
        x = 3.4445 * x + (x @ factor if is_tall else factor @ x)
    return x


def _is_dense_matrix(parameter: Parameter) -> bool:
    shape = parameter.shape
    return parameter.name.startswith("weights[") and len(shape) == 2 and min(shape) > 1


def _decayed(w: Array, rate: Array, decay: float) -> Array:
    return w - rate * decay * w if decay else w


def correction(beta: float, t: Array, xp: Namespace) -> Array:
    """1 - beta^t. Computed as written, 1 - 0.999 keeps only four digits in float32."""
    return -xp.expm1(t * (math.log(beta) if beta else -math.inf))


def check_optimizer(optimizer: Optimizer) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"optimizer={optimizer!r} is not an optimizer. "
            "Pass one such as xpmlp.SGD(0.1), xpmlp.Adam(1e-3) or xpmlp.AdamW(1e-3)."
        )
    return optimizer


def kind_of(optimizer: Optimizer) -> str:
    """The name of the class whose `update` an optimizer uses, so of what its slots mean."""
    kind = next(base for base in type(optimizer).__mro__ if "update" in vars(base))
    return "xpmlp." * (kind.__module__ == __name__) + kind.__name__
