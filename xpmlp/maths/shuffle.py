"""The order of the rows in each epoch, as a keyed bijection.

Any position's row can be computed alone, from integers, so no backend has to shuffle or store a
list, and they all agree.
"""

from xpmlp.arrays import Array, Namespace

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


def shuffled(positions: Array, n_rows: int, seed: Array, epoch: Array, *, xp: Namespace) -> Array:
    """The rows found at `positions` of this epoch's order. Every step below can be undone."""
    bits = n_rows.bit_length() - 1
    key, rows = hash32(hash32(epoch) ^ seed), positions
    for i, multiplier in enumerate(MULTIPLIERS):
        # With a fixed factor, some pairs of rows would be neighbours far more often than others.
        factor = multiplier + 2 * (key >> 16)
        # Scrambling needs a power of two, so it reaches only the first 2^bits rows: over half.
        rows = xp.where(rows < 2**bits, _scramble(rows ^ key, factor, bits), rows)
        # Turn the deck over to bring the others within reach; next time, deal it into two piles.
        rows = (rows >> 1) + (rows & 1) * ((n_rows + 1) // 2) if i % 2 else n_rows - 1 - rows
        key = hash32(key + multiplier)
    # A cut at a random place makes every row equally likely at every position.
    rows = rows + ((key * (n_rows % 2**31)) >> 32)
    return xp.where(rows < n_rows, rows, rows - n_rows)


def _scramble(word: Array, factor: Array, bits: int) -> Array:
    word = (word * factor) & (2**bits - 1)
    return word ^ (word >> max(bits // 2, 1))
