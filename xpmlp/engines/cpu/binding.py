"""Handing a tuple of NumPy arrays to the driver, with their checks, in a few nanoseconds each.

In Python, looking at one array's shape, dtype, layout and address takes longer than a small network
does. This reads the same facts from the structures that NumPy's C API documents and keeps stable.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xpmlp.arrays import Array
from xpmlp.compiler.graph import Extent
from xpmlp.engines.cpu.driver import Control, call
from xpmlp.engines.cpu.ir import Function, Value, Variable
from xpmlp.engines.cpu.memory import Pointer
from xpmlp.engines.cpu.tape import Slot
from xpmlp.engines.cpu.target import Target

# In words, from the start of an object.
HEAD, ITEMS = object.__basicsize__ // 8, tuple.__basicsize__ // 8
TYPE, LENGTH = HEAD - 1, HEAD
DATA, NDIM, SHAPE, DTYPE, FLAGS = (HEAD + i for i in (0, 1, 2, 5, 6))
DTYPE_LETTERS = HEAD + 1
"""The word of a dtype that has its kind, its type, its byte order and a byte of flags."""

CONTIGUOUS_AND_ALIGNED = 0x0001 | 0x0100
ENTRY_LENGTH = 5
ROWS = -1
"""The length in a contract that stands for `Control.N_ROWS`."""


class Form(NamedTuple):
    shape: tuple[Extent, ...]
    dtype: np.dtype[Any]


def contract(forms: list[Form], slots: list[int]) -> Array:
    """What `Enter` wants of each array, and the slot that its address goes in."""
    words = [id(np.ndarray), len(forms)]
    for (shape, dtype), slot in zip(forms, slots, strict=True):
        letters = (dtype.kind + dtype.char + dtype.byteorder).encode()
        lengths = [n if isinstance(n, int) else ROWS for n in (*shape, 0, 0)[:2]]
        words += [slot, int.from_bytes(letters, "little"), len(shape), *lengths]
    return np.array(words, np.int64)


@dataclass(frozen=True)
class Enter:
    """`enter(control, arrays)`: take one step, if the arrays are as the contract says."""

    def write(self, target: Target) -> Function:
        f = Function("ptr", "ptr")
        control, arrays = map(Pointer, f.parameters)
        wanted, frames = Pointer.at(control[Control.CONTRACT]), Pointer.at(control[Control.FRAMES])
        n_good, n_rows = Variable(f.constant(0)), control[Control.N_ROWS]
        with f.when(arrays[LENGTH].equals(wanted[1])), f.loop(0, wanted[1]) as i:
            array, entry = Pointer.at(arrays[ITEMS + i]), wanted + (2 + i * ENTRY_LENGTH)
            with f.when(array[TYPE].equals(wanted[0])), f.when(_is_like(array, entry)):
                same = Variable(f.constant(1, "bool"))
                with f.loop(0, entry[2]) as axis:
                    length = entry[3 + axis].equals(ROWS).where(n_rows, entry[3 + axis])
                    same.set(same.get() & Pointer.at(array[SHAPE])[axis].equals(length))
                n_good.set(n_good.get() + same.get().cast("int64"))
                with f.loop(0, control[Control.N_FRAMES]) as s:
                    frame = frames + s * control[Control.FRAME_LENGTH]
                    frame[entry[0]], frame[Slot.LAST_DATA_ROW] = array[DATA], n_rows - 1
        control[Control.STEPS_DONE] = 0
        fits = (n_rows > 0) & (n_rows <= control[Control.BATCH_SIZE])
        with f.when(n_good.get().equals(wanted[1]) & fits):
            call(control[Control.LEAD], control)
        return f


def _is_like(array: Pointer, entry: Pointer) -> Value:
    def c_int(place: Pointer) -> Value:
        return Pointer(place.address, "int32").load().cast("int64")

    letters = c_int(Pointer.at(array[DTYPE]) + DTYPE_LETTERS) & 0xFFFFFF
    laid_out = (c_int(array + FLAGS) & CONTIGUOUS_AND_ALIGNED).equals(CONTIGUOUS_AND_ALIGNED)
    return letters.equals(entry[1]) & c_int(array + NDIM).equals(entry[2]) & laid_out
