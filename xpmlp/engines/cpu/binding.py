"""Handing a tuple of NumPy arrays to the driver, with their checks, in a few nanoseconds each.

In Python, looking at one array's shape, dtype, layout and address takes longer than a small network
does. This reads the same facts from the structures that NumPy's C API documents and keeps stable.
"""

from dataclasses import dataclass

import numpy as np

from xpmlp.arrays import Array
from xpmlp.engines.cpu.driver import Control, call
from xpmlp.engines.cpu.ir import Function, Value, Variable
from xpmlp.engines.cpu.memory import Pointer
from xpmlp.engines.cpu.target import Target

# In words, from the start of an object.
HEAD, ITEMS = object.__basicsize__ // 8, tuple.__basicsize__ // 8
TYPE, LENGTH = HEAD - 1, HEAD
DATA, NDIM, SHAPE, DTYPE, FLAGS = (HEAD + i for i in (0, 1, 2, 5, 6))
DTYPE_LETTERS = HEAD + 1
"""Its kind, its type and its byte order, and a byte of flags."""

CONTIGUOUS_AND_ALIGNED = 0x0001 | 0x0100
ENTRY_LENGTH = 5


def contract(arrays: list[Array], slots: list[int]) -> Array:
    """What `Enter` wants of each array: to be like one of these. Its address goes in that slot."""
    words = [id(np.ndarray), len(arrays)]
    for x, slot in zip(arrays, slots, strict=True):
        letters = (x.dtype.kind + x.dtype.char + x.dtype.byteorder).encode()
        words += [slot, int.from_bytes(letters, "little"), x.ndim, *(*x.shape, 0, 0)[:2]]
    return np.array(words, np.int64)


@dataclass(frozen=True)
class Enter:
    """`enter(control, arrays)`: take one step, if the arrays are as the contract says."""

    def write(self, target: Target) -> Function:
        f = Function("ptr", "ptr")
        control, arrays = map(Pointer, f.parameters)
        wanted, frames = Pointer.at(control[Control.CONTRACT]), Pointer.at(control[Control.FRAMES])
        n_good = Variable(f.constant(0))
        with f.when(arrays[LENGTH].equals(wanted[1])), f.loop(0, wanted[1]) as i:
            array, entry = Pointer.at(arrays[ITEMS + i]), wanted + (2 + i * ENTRY_LENGTH)
            with f.when(array[TYPE].equals(wanted[0])), f.when(_is_like(array, entry)):
                same = Variable(f.constant(1, "bool"))
                with f.loop(0, entry[2]) as axis:
                    same.set(same.get() & Pointer.at(array[SHAPE])[axis].equals(entry[3 + axis]))
                n_good.set(n_good.get() + same.get().cast("int64"))
                with f.loop(0, control[Control.N_FRAMES]) as s:
                    frames[s * control[Control.FRAME_LENGTH] + entry[0]] = array[DATA]
        control[Control.STEPS_DONE] = 0
        with f.when(n_good.get().equals(wanted[1])):
            call(control[Control.LEAD], control)
        return f


def _is_like(array: Pointer, entry: Pointer) -> Value:
    def c_int(place: Pointer) -> Value:
        return Pointer(place.address, "int32").load().cast("int64")

    letters = c_int(Pointer.at(array[DTYPE]) + DTYPE_LETTERS) & 0xFFFFFF
    laid_out = (c_int(array + FLAGS) & CONTIGUOUS_AND_ALIGNED).equals(CONTIGUOUS_AND_ALIGNED)
    return letters.equals(entry[1]) & c_int(array + NDIM).equals(entry[2]) & laid_out
