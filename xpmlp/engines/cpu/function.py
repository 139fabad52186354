"""A compiled program as a function: one step, from the caller's arrays to new ones."""

import ctypes
import math
import sys
from itertools import starmap
from typing import Any

import numpy as np

from xpmlp.arrays import Array
from xpmlp.compiler.graph import BATCH
from xpmlp.engines.cpu import jit
from xpmlp.engines.cpu.binding import Enter, Form, contract
from xpmlp.engines.cpu.build import Build
from xpmlp.engines.cpu.driver import Control
from xpmlp.engines.cpu.threads import Crew
from xpmlp.engines.cpu.workspace import Workspace, address
from xpmlp.engines.interface import NONFINITE
from xpmlp.engines.signature import shape_of

STEPS_DONE = int(Control.STEPS_DONE)
_entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)
LARGE, KEPT = 2**17, 3


class Recycler:
    """New arrays of one large form, in the memory of earlier ones that nobody holds any more.

    The C library gives such blocks back to the system, and touching new pages can take longer
    than the step that fills them.
    """

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self._form, self.size = (shape, dtype), math.prod(shape) * dtype.itemsize
        self._blocks: list[tuple[Array, int, int]] = []
        """Each with where its aligned part begins, and its count of references when unused."""

    def take(self) -> Array:
        for block in self._blocks:
            if sys.getrefcount(block[0]) == block[2]:  # Every view refers to its base.
                return np.ndarray(*self._form, block[0], block[1])
        alone = [np.empty(self.size + 64, np.uint8)]
        unused = sys.getrefcount(alone[0])
        block = alone[0], -address(alone[0]) % 64, unused
        self._blocks = [block, *self._blocks[: KEPT - 1]]
        return np.ndarray(*self._form, block[0], block[1])


class CpuFunction:
    """A compiled CPU program with its own workspace. Only one thread may call it at a time."""

    def __init__(self, built: Build, batch_size: int) -> None:
        self._space = space = Workspace(built)
        self.key, self.size, self._control = (built, CpuFunction), space.size, space.control
        self._has_rows = built.inputs[0].kind == "data"
        stores = {store.attr.name: store for store in built.stores}
        flag = np.zeros(1, stores.pop(NONFINITE).dtype if NONFINITE in stores else None)
        self.nonfinite_flag: Any = flag.data
        if NONFINITE in space.addresses:
            space.addresses[NONFINITE][:] = address(flag)

        self.places = {name: place for place, name in enumerate(stores)}
        self._outputs = [Form(shape_of(x, BATCH), np.dtype(x.dtype)) for x in stores.values()]
        forms = {given.name: Form(given.shape, np.dtype(given.dtype)) for given in built.inputs}
        forms |= zip(stores, self._outputs, strict=True)
        slots = [built.layout.named[name].origin for name in forms]
        self._contract = contract([*forms.values()], slots)
        space.control[Control.CONTRACT] = address(self._contract)
        space.control[Control.BATCH_SIZE] = batch_size
        space.control[Control.STEPS_WANTED] = 1
        self._expect(batch_size)
        self.size += KEPT * sum(recycler.size for _, recycler in self._large)

        self._enter = _entry(jit.addresses([Enter()], built.target)[Enter()])
        self._address = ctypes.c_void_p(space.control_address)
        self._crew = Crew(space) if built.n_shares > 1 else None

    def __call__(self, arrays: tuple[Any, ...], constants: Array) -> list[Array] | None:
        if constants is not self._space.constants:
            self._space.set_constants(constants)
        if self._has_rows and len(arrays[0]) != self._n_rows:
            self._expect(len(arrays[0]))
        outputs = [*starmap(np.empty, self._sized)]
        for place, recycler in self._large:
            outputs[place] = recycler.take()
        if self._crew is None:
            self._enter(self._address, (*arrays, *outputs))
        else:
            with self._crew:
                self._enter(self._address, (*arrays, *outputs))
        return outputs if self._control[STEPS_DONE] else None

    def _expect(self, n_rows: int) -> None:
        self._sized: list[Any] = [
            (tuple(n_rows if n is BATCH else n for n in shape), dtype)
            for shape, dtype in self._outputs
        ]
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in self._sized]
        self._large = [(i, Recycler(*self._sized[i])) for i, n in enumerate(sizes) if n >= LARGE]
        for place, _ in self._large:
            self._sized[place] = ((0,),)
        self._n_rows = self._control[Control.N_ROWS] = n_rows
