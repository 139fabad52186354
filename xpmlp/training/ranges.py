"""Finding a value that is out of range, and saying where it is."""

import math

import numpy as np

from xpmlp.arrays import Array
from xpmlp.backend import Backend, to_numpy

CELLS_PER_SCAN = 2**17  # Few enough that the second look at them finds them in the cache.


class BadValue(ValueError):
    """Its arguments are an array's name, an index, the value there, and the cure."""

    def __str__(self) -> str:
        name, index, value, cure = self.args
        return f"{name}{index} is {value}. {cure}"

    @property
    def row(self) -> int:
        return int(self.args[1][0])

    def at(self, row: int, remark: str = "") -> "BadValue":
        """The same, for whoever knows which row of the user's was checked."""
        name, index, value, cure = self.args
        return BadValue(name, [row, *index[1:]], value, remark + cure)


def check_range(
    name: str, array: Array, low: float, high: float, cure: str, backend: Backend
) -> None:
    """NaN is in no range. The array is scanned in pieces, and nothing of its size is made."""
    xp, n_rows = backend.xp, array.shape[0]
    stride = n_rows if backend.on_gpu else CELLS_PER_SCAN // max(math.prod(array.shape[1:]), 1)
    with backend.active():
        for start in range(0, n_rows, stride or 1):
            piece = array[start : min(start + (stride or 1), n_rows), ...]
            if piece.dtype == xp.bool:
                piece = xp.astype(piece, xp.uint8)
            if (
                math.prod(piece.shape)
                and not low <= float(xp.min(piece)) <= float(xp.max(piece)) <= high
            ):
                values = to_numpy(piece)
                wide = values.astype(np.float64)
                raise first_bad(name, values, ~((low <= wide) & (wide <= high)), start, cure)


def first_bad(name: str, values: Array, bad: Array, first_row: int, cure: str) -> BadValue:
    row, *rest = where = np.argwhere(bad)[0].tolist()
    index = [row + first_row, *(rest if values.shape[1:] != (1,) else [])]
    return BadValue(name, index, values[tuple(where)], cure)
