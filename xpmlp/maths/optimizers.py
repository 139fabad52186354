"""Optimizers: how a parameter `w` moves, given its gradient `dw`."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

from xpmlp.arrays import Array, Arrays, Namespace, as_dtype_of
from xpmlp.maths.layers.base import Parameter
from xpmlp.validation import FormulaError, check_field, flag


class OptimizerState(NamedTuple):
    """What an optimizer has learnt of a network. Its dicts go by the names of the parameters."""

    kind: str | None
    """The class whose `update` wrote it, if that is known."""
    t: Array
    """The number of steps taken, as an int64 scalar."""
    slots: dict[str, dict[str, Array]]
    """For each of the optimizer's slots, an array for each parameter."""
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
        """The arrays it keeps for each parameter. They have its shape and start at zero."""
        return ()

    @abstractmethod
    def update(
        self, w: Array, dw: Array, slots: Arrays, t: Array, parameter: Parameter, *, xp: Namespace
    ) -> tuple[Array, Arrays]:
        """The new `w` and slots after step `t`, which counts from 1.

        Multiply the learning rate by `parameter.rate`: that is how a schedule acts.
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
        size = rate * xp.sqrt(_correction(self.beta2, t, xp)) / _correction(self.beta1, t, xp)
        m = self.beta1 * slots["m"] + (1 - self.beta1) * dw
        v = self.beta2 * slots["v"] + (1 - self.beta2) * dw * dw
        w = _decayed(w, rate, self.weight_decay * parameter.decay)
        return w - size * m / (xp.sqrt(v) + self.eps), {"m": m, "v": v}


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with its weight decay switched on (Loshchilov and Hutter, 2019)."""

    weight_decay: float = 0.01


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


def _decayed(w: Array, rate: Array, decay: float) -> Array:
    return w - rate * decay * w if decay else w


def _correction(beta: float, t: Array, xp: Namespace) -> Array:
    """1 - beta^t. Computed as written, 1 - 0.999 keeps only four digits in float32."""
    return -xp.expm1(t * (math.log(beta) if beta else -math.inf))


def descend(
    optimizer: Optimizer,
    parameters: tuple[Parameter, ...],
    values: Arrays,
    gradients: Arrays,
    state: OptimizerState,
    rate: Array = None,
    *,
    xp: Namespace,
) -> tuple[Arrays, OptimizerState]:
    """The values and the state after one update. `rate` is a schedule's factor on the step."""
    trained = [p for p in parameters if not p.frozen]
    if optimizer.clip_norm is not None and trained:
        gradients = _clipped({p.name: gradients[p.name] for p in trained}, optimizer.clip_norm, xp)
    new, slots, count = dict(values), {k: dict(x) for k, x in state.slots.items()}, state.t + 1
    t = xp.astype(count, values[parameters[0].name].dtype)
    for p in trained:
        w, old = values[p.name], {slot: arrays[p.name] for slot, arrays in slots.items()}
        p = p if rate is None else p._replace(rate=p.rate * rate)
        stepped, moved = optimizer.update(w, gradients[p.name], old, t, p, xp=xp)
        if moved.keys() != old.keys():
            name = type(optimizer).__name__
            raise FormulaError(f"{name}.update returned the slots {[*moved]}. Return {[*old]}.")
        new[p.name] = as_dtype_of(w, stepped, xp)
        for slot, array in moved.items():
            slots[slot][p.name] = as_dtype_of(w, array, xp)
    averages = state.averages
    if optimizer.ema is not None and averages is not None:
        # With Adam's correction, so the average of one step is that step, and not nearly zero.
        share = (1 - optimizer.ema) / _correction(optimizer.ema, t, xp)
        averages = {name: old + share * (new[name] - old) for name, old in averages.items()}
    return new, state._replace(t=count, slots=slots, averages=averages)


def check_optimizer(optimizer: Optimizer) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"optimizer={optimizer!r} is not an optimizer. "
            "Pass one such as xpmlp.SGD(0.1), xpmlp.Adam(1e-3) or xpmlp.AdamW(1e-3)."
        )
    return optimizer


def _clipped(gradients: Arrays, limit: float, xp: Namespace) -> Arrays:
    norm = xp.sqrt(sum(xp.sum(dw * dw) for dw in gradients.values()))
    return {name: dw * (limit / xp.maximum(norm, limit)) for name, dw in gradients.items()}
