"""Dropout. Its masks come from an integer hash, so one seed drops the same units everywhere."""

import math
from dataclasses import dataclass
from typing import Any

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.maths.layers.base import Context, Layer, Shapes
from xpmlp.maths.random import WORD
from xpmlp.validation import check_field, editable


@editable
@dataclass(frozen=True)
class Dropout(Layer):
    """In training, zeroes each unit with probability `rate`, and scales the rest to make up.

    forward    y  = x * keep / (1 - rate)
    backward   dx = dy * keep / (1 - rate)
    """

    rate: float

    def __post_init__(self) -> None:
        check_field(self, "rate", 0, 1)

    def forward(self, x: Array, p: Arrays, context: Context, *, xp: Namespace) -> tuple[Array, Any]:
        if not context.training:
            return x, None
        keep = context.random.words(x.shape) >= math.floor(self.rate * WORD)
        return self._drop(x, keep, xp), keep

    def backward(self, dy: Array, keep: Array, p: Arrays, *, xp: Namespace) -> tuple[Array, Arrays]:
        return dy if keep is None else self._drop(dy, keep, xp), {}

    def outline(self, n_inputs: int) -> tuple[Shapes, int]:
        return {}, n_inputs

    def _drop(self, x: Array, keep: Array, xp: Namespace) -> Array:
        return xp.where(keep, x * (1 / (1 - self.rate)), 0.0)
