"""Finding a value that is out of range, and saying where it is."""

import math

import numpy as np

from xpmlp.arrays import Array
from xpmlp.backend import Backend, to_numpy

CELLS_PER_SCAN = 2**17  # Few enough that the second look at them finds them in the cache.
CELLS_PER_GPU_SCAN = 2**26


class BadValue(ValueError):
    """One entry of an array is not allowed. The arguments are the array's name, an index, the
    value there, and the cure."""

    def __str__(self) -> str:
        name, index, value, cure = self.args
        return f"{name}{index} is {value}. {cure}"

    @property
    def row(self) -> int:
        return int(self.args[1][0])

    def at(self, row: int, remark: str = "") -> "BadValue":
        """This error with another row number, for whoever knows which of the user's it was."""
        name, index, value, cure = self.args
        return BadValue(name, [row, *index[1:]], value, remark + cure)


def check_range(
    name: str, array: Array, low: float, high: float, cure: str, backend: Backend
) -> None:
    """Raise `BadValue` for NaN, or a value outside `low` to `high`. Nothing large is made."""
    xp, n_rows = backend.xp, array.shape[0]
    cells = CELLS_PER_GPU_SCAN if backend.on_gpu else CELLS_PER_SCAN
    stride = max(cells // max(math.prod(array.shape[1:]), 1), 1)
    with backend.active():
        for start in range(0, n_rows if math.prod(array.shape) else 0, stride):
            piece = array[start : min(start + stride, n_rows), ...]
            piece = xp.astype(piece, xp.uint8) if piece.dtype == xp.bool else piece
            if backend.on_gpu:  # CuPy gives a strided view to a single thread block.
                piece = xp.ascontiguousarray(piece)
                least, most = xp.stack([xp.min(piece), xp.max(piece)]).tolist()
            else:
                least, most = float(xp.min(piece)), float(xp.max(piece))
            if not low <= least <= most <= high:
                values = to_numpy(piece)
                wide = values.astype(np.float64)
                raise first_bad(name, values, ~((low <= wide) & (wide <= high)), start, cure)


def first_bad(name: str, values: Array, bad: Array, first_row: int, cure: str) -> BadValue:
    row, *rest = where = np.argwhere(bad)[0].tolist()
    index = [row + first_row, *(rest if values.shape[1:] != (1,) else [])]
    return BadValue(name, index, values[tuple(where)], cure)
