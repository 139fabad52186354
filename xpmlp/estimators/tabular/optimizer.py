"""The optimizer of the tabular estimators."""

from dataclasses import dataclass

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.maths.layers import Parameter
from xpmlp.maths.optimizers import Optimizer, correction


@dataclass(frozen=True)
class ScheduleFree(Optimizer):
    """Schedule-free AdamW (Defazio et al., 2024), whose weights are fit to keep after any epoch.

    z takes the steps, and x is an average of z that favours recent ones. The weights lie near
    that average, at w = z - beta * d, where d = z - x.

    v ← beta2 * v + (1 - beta2) * dw²
    z ← z + step,   where step = -rate * (dw / sqrt(v / (1 - beta2^t)) + weight_decay * w)
    x ← x + c * (z - x),   where c = power / (t + power - 1)
    """

    learning_rate: float
    weight_decay: float
    beta: float = 0.92
    beta2: float = 0.995
    power: float = 5.0

    @property
    def slots(self) -> tuple[str, ...]:
        return "v", "d"

    def update(
        self, w: Array, dw: Array, slots: Arrays, t: Array, parameter: Parameter, *, xp: Namespace
    ) -> tuple[Array, Arrays]:
        rate = self.learning_rate * parameter.rate
        size = rate * xp.sqrt(correction(self.beta2, t, xp))
        v = self.beta2 * slots["v"] + (1 - self.beta2) * dw * dw
        step = -size * dw / (xp.sqrt(v) + 1e-8) - rate * self.weight_decay * parameter.decay * w
        d = (1 - self.power / (t + self.power - 1)) * (slots["d"] + step)
        return w + step + self.beta * (slots["d"] - d), {"v": v, "d": d}
