"""Dropout. Its masks come from an integer hash, so one seed drops the same units everywhere."""

from dataclasses import dataclass

from xpmlp.arrays import Array
from xpmlp.maths.layers import Backward, Context, Forward, Layer
from xpmlp.maths.shuffle import MULTIPLIERS, WORD, hash32


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, zeroes each unit with probability `rate`, and scales the rest to make up.

    forward    y  = x * keep / (1 - rate)
    backward   dx = dy * keep / (1 - rate)
    """

    rate: float
    number: int
    """Tells its masks from those of other layers."""

    def forward(self, x: Array, context: Context) -> Forward:
        return Forward(x, self._drop(x, context))

    def backward(self, dy: Array, kept: Forward, context: Context, *, need_dx: bool) -> Backward:
        return Backward(self._drop(dy, context))

    def _drop(self, x: Array, context: Context) -> Array:
        if not context.training:
            return x
        xp, values = context.xp, context.values
        key = hash32(hash32(hash32(values["t"]) ^ values["seed"]) + self.number)
        # There is a word for every unit of every row, so from here on they are 32 bits and wrap.
        rows = xp.astype(hash32(hash32(context.positions) ^ key), xp.uint32)[:, None]
        word = rows + xp.arange(x.shape[1], dtype=xp.uint32, device=x.device) * MULTIPLIERS[2]
        for multiplier in MULTIPLIERS[:2]:
            word = (word ^ (word >> 16)) * multiplier
        return xp.where(word >= int(self.rate * WORD), x * (1 / (1 - self.rate)), 0.0)
