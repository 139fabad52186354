"""Schedules: a factor on the learning rate that changes at every step."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from xpmlp.arrays import Array, Namespace
from xpmlp.validation import check_field, editable, formula


class Schedule(ABC):
    """A factor on the learning rate, as a function of how far training has got."""

    @abstractmethod
    def factor(self, epoch: Array, epochs: Array, *, xp: Namespace) -> Array:
        """The factor for the step after `epoch` of `epochs` epochs. `epoch` has a fraction."""


@editable
@dataclass(frozen=True)
class Cosine(Schedule):
    """Half a cosine wave, from 1 down to `final`, where it stays."""

    final: float = 0.0

    def __post_init__(self) -> None:
        check_field(self, "final")

    def factor(self, epoch: Array, epochs: Array, *, xp: Namespace) -> Array:
        return _ease(1.0, self.final, epoch / epochs, xp)


@editable
@dataclass(frozen=True)
class StepDecay(Schedule):
    """Multiplied by `gamma` after `every` epochs, again and again."""

    every: float = 10.0
    gamma: float = 0.1

    def __post_init__(self) -> None:
        check_field(self, "every", strict=True)
        check_field(self, "gamma", strict=True)

    def factor(self, epoch: Array, epochs: Array, *, xp: Namespace) -> Array:
        return xp.exp(xp.floor(epoch / self.every) * math.log(self.gamma))


@editable
@dataclass(frozen=True)
class WarmUp(Schedule):
    """A straight line from `start` up to 1 over `epochs`; `then` has the epochs that are left."""

    epochs: float = 5.0
    then: Schedule | None = None
    start: float = 0.01

    def __post_init__(self) -> None:
        check_field(self, "epochs", strict=True)
        check_field(self, "start")
        if self.then is not None:
            object.__setattr__(self, "then", formula("then", self.then, Schedule, SCHEDULES))

    def factor(self, epoch: Array, epochs: Array, *, xp: Namespace) -> Array:
        ramp = self.start + (1 - self.start) * xp.minimum(epoch / self.epochs, 1.0)
        if self.then is None:
            return ramp
        since, left = xp.maximum(epoch - self.epochs, 0.0), xp.maximum(epochs - self.epochs, 1e-9)
        return ramp * self.then.factor(since, left, xp=xp)


@editable
@dataclass(frozen=True)
class OneCycle(Schedule):
    """A rate that rises from `start` to 1, `peak` of the way through, and falls to `final`."""

    peak: float = 0.3
    start: float = 0.04
    final: float = 0.0

    def __post_init__(self) -> None:
        check_field(self, "peak", 0, 1, strict=True)
        check_field(self, "start")
        check_field(self, "final")

    def factor(self, epoch: Array, epochs: Array, *, xp: Namespace) -> Array:
        done = epoch / epochs
        up = _ease(self.start, 1.0, done / self.peak, xp)
        down = _ease(1.0, self.final, (done - self.peak) / (1 - self.peak), xp)
        return xp.where(done < self.peak, up, down)


def _ease(start: float, end: float, done: Array, xp: Namespace) -> Array:
    return end + (start - end) * 0.5 * (1 + xp.cos(math.pi * xp.minimum(done, 1.0)))


SCHEDULES: dict[str, Schedule] = {
    "cosine": Cosine(),
    "step": StepDecay(),
    "warm_up": WarmUp(),
    "one_cycle": OneCycle(),
}


def check_schedule(schedule: str | Schedule | None) -> Schedule | None:
    """A user's `schedule` argument as an object, or None for a constant rate."""
    return None if schedule is None else formula("schedule", schedule, Schedule, SCHEDULES)
