"""Random numbers and the order of the rows, from a hash of counters.

Any number can be computed alone, from integers, so no backend keeps a generator or shuffles a list,
and they all agree.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from xpmlp.arrays import Array, Namespace
from xpmlp.validation import FormulaError

WORD = 2**32 - 1
# Odd, so multiplying by one permutes the integers modulo a power of two, and below 2^31, so that
# its product with a 32-bit word fits in int64.
MULTIPLIERS = (0x6A09E667, 0x5DB3D743, 0x3C6EF373, 0x52A7FA9D, 0x510E527F, 0x4D82B447)


def hash32(word: Array) -> Array:
    """Scramble the low 32 bits of an int64 array."""
    word = word & WORD
    for multiplier in MULTIPLIERS[:2]:
        word = ((word ^ (word >> 16)) * multiplier) & WORD
    return word ^ (word >> 16)


def seed_after(seed: Any, draws: Any) -> Any:
    """The seed for a model's next pass by hand, after `draws` of them since its last update."""
    return (seed + draws * MULTIPLIERS[0]) & WORD


@dataclass
class StepRandom:
    """The random numbers of one step, `t`, for the rows at `positions` of their epoch."""

    xp: Namespace
    seed: Array
    t: Array
    positions: Array
    number: int = 0
    """Tells its next draw from every other of the step."""
    dtype: str = "float32"
    has_drawn: bool = False

    def uniform(self, shape: tuple[Any, ...]) -> Array:
        """Numbers strictly between 0 and 1, in steps of 2⁻²³, for a shape (rows, ...)."""
        xp, dtype = self.xp, getattr(self.xp, self.dtype)
        return (xp.astype(xp.astype(self.words(shape) >> 9, xp.int32), dtype) + 0.5) * 2.0**-23

    def normal(self, shape: tuple[Any, ...]) -> Array:
        """Standard normal numbers, by Box and Muller's transform, for a shape (rows, ...)."""
        radius = self.xp.sqrt(-2 * self.xp.log(self.uniform(shape)))
        return radius * self.xp.cos(2 * math.pi * self.uniform(shape))

    def turn_to(self, layer: int) -> None:
        """Draw next for the network's layer with this number, whatever the others have drawn."""
        self.number = layer

    def words(self, shape: tuple[Any, ...]) -> Array:
        """Uniform uint32s, for a shape (rows, ...)."""
        # While a step is traced, the number of its rows is a symbol, and no int.
        lengths = (n if type(n) is int else None for n in (*shape[:1], self.positions.shape[0]))
        if not shape or len(set(lengths)) > 1:
            raise FormulaError(
                f"Noise of shape {shape} is not for each row. Draw it as in normal(x.shape)."
            )
        xp, key = self.xp, hash32(hash32(hash32(self.t) ^ self.seed) + self.number)
        self.number, self.has_drawn, width = self.number + 2**20, True, math.prod(shape[1:])
        # There is a word for every unit of every row, so from here on they are 32 bits and wrap.
        rows = xp.astype(hash32(hash32(self.positions) ^ key), xp.uint32)[:, None]
        word = rows + xp.arange(width, dtype=xp.uint32, device=rows.device) * MULTIPLIERS[2]
        for multiplier in MULTIPLIERS[:2]:
            word = (word ^ (word >> 16)) * multiplier
        return xp.reshape(word, shape)


class Deck(NamedTuple):
    """A number of rows to shuffle, and the largest power of two within it, as a mask of bits."""

    n_rows: Array
    mask: Array
    half_the_bits: Array

    @classmethod
    def of(cls, n_rows: int) -> "Deck":
        bits = n_rows.bit_length() - 1
        return cls(n_rows, 2**bits - 1, max(bits // 2, 1))


def shuffled(positions: Array, deck: Deck, seed: Array, epoch: Array, *, xp: Namespace) -> Array:
    """The rows found at `positions` of this epoch's order. Every step below can be undone."""
    key, rows, n_rows = hash32(hash32(epoch) ^ seed), positions, deck.n_rows
    for i, multiplier in enumerate(MULTIPLIERS):
        # With a fixed factor, some pairs of rows would be neighbours far more often than others.
        word = ((rows ^ key) * (multiplier + 2 * (key >> 16))) & deck.mask
        # Scrambling needs a power of two, so it reaches only the rows under the mask: over half.
        rows = xp.where(rows <= deck.mask, word ^ (word >> deck.half_the_bits), rows)
        # Turn the deck over to bring the others within reach; next time, deal it into two piles.
        rows = (rows >> 1) + (rows & 1) * ((n_rows + 1) >> 1) if i % 2 else n_rows - 1 - rows
        key = hash32(key + multiplier)
    # A cut at a random place makes every row equally likely at every position.
    rows = rows + ((key * (n_rows & (2**31 - 1))) >> 32)
    return xp.where(rows < n_rows, rows, rows - n_rows)
