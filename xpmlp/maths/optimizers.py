"""Optimizers: how a parameter `w` moves, given its gradient `dw`."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.maths.layers import Parameter
from xpmlp.maths.settings import check_field, flag


class Optimizer(ABC):
    """An update rule. It holds no state: the model keeps that, and passes it in."""

    @property
    @abstractmethod
    def slots(self) -> tuple[str, ...]:
        """The arrays it keeps for each parameter. They have its shape and start at zero."""

    @abstractmethod
    def update(
        self, w: Array, dw: Array, slots: Arrays, t: Array, parameter: Parameter, *, xp: Namespace
    ) -> tuple[Array, Arrays]:
        """The new `w` and slots after step `t`, which counts from 1."""


@dataclass(frozen=True)
class SGD(Optimizer):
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
        check_field(self, "learning_rate")
        check_field(self, "momentum", 0, 1)
        check_field(self, "weight_decay")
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


@dataclass(frozen=True)
class Adam(Optimizer):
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
        check_field(self, "learning_rate")
        check_field(self, "beta1", 0, 1)
        check_field(self, "beta2", 0, 1)
        check_field(self, "eps", 1e-37)  # Smaller is flushed to zero in float32, giving 0 / 0.
        check_field(self, "weight_decay")

    @property
    def slots(self) -> tuple[str, ...]:
        return "m", "v"

    def update(
        self, w: Array, dw: Array, slots: Arrays, t: Array, parameter: Parameter, *, xp: Namespace
    ) -> tuple[Array, Arrays]:
        rate = self.learning_rate * parameter.rate
        size = rate * xp.sqrt(_correction(self.beta2, t, xp)) / _correction(self.beta1, t, xp)
        m = self.beta1 * slots["m"] + (1 - self.beta1) * dw
        v = self.beta2 * slots["v"] + (1 - self.beta2) * dw * dw
        w = _decayed(w, rate, self.weight_decay * parameter.decay)
        return w - size * m / (xp.sqrt(v) + self.eps), {"m": m, "v": v}


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with its weight decay switched on (Loshchilov and Hutter, 2019)."""

    weight_decay: float = 0.01


def _decayed(w: Array, rate: Array, decay: float) -> Array:
    return w - rate * decay * w if decay else w


def _correction(beta: float, t: Array, xp: Namespace) -> Array:
    """1 - beta^t. Computed as written, 1 - 0.999 keeps only four digits in float32."""
    return -xp.expm1(t * (math.log(beta) if beta else -math.inf))


def slot_name(parameter: Parameter, slot: str) -> str:
    return f"{parameter.name}.{slot}"


def descend(
    optimizer: Optimizer,
    parameters: tuple[Parameter, ...],
    values: Arrays,
    gradients: Arrays,
    *,
    xp: Namespace,
) -> Arrays:
    """One update of every trained parameter. `values` also holds the slots and the count `t`."""
    new = {"t": values["t"] + 1}
    for p in parameters:
        if not p.frozen:
            w, t = values[p.name], xp.astype(new["t"], values[p.name].dtype)
            slots = {slot: values[slot_name(p, slot)] for slot in optimizer.slots}
            new[p.name], moved = optimizer.update(w, gradients[p.name], slots, t, p, xp=xp)
            new |= {slot_name(p, slot): value for slot, value in moved.items()}
    return new
