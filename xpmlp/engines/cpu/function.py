"""A compiled program as a function: one step, from the caller's arrays to new ones."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpmlp.arrays import Array
from xpmlp.compiler.graph import Node, count
from xpmlp.engines.cpu import jit
from xpmlp.engines.cpu.binding import Enter, contract
from xpmlp.engines.cpu.build import Build
from xpmlp.engines.cpu.driver import Control
from xpmlp.engines.cpu.tape import Slot
from xpmlp.engines.cpu.threads import Crew
from xpmlp.engines.cpu.workspace import Workspace, address
from xpmlp.engines.interface import DOUBT

STEPS_DONE = int(Control.STEPS_DONE)
_entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)


class CpuFunction:
    """It is made for arrays like `inputs`. Only one thread may be in it at a time."""

    def __init__(
        self, built: Build, inputs: Sequence[Array], results: list[Node], n_rows: int
    ) -> None:
        """`results` has a store for each result, which is the same one if they are the same."""
        self._space = space = Workspace(built)
        self.size, self._control = space.memory.size, space.control
        stores = [store for store in built.stores if store.attr.name != DOUBT]
        self._forms = [(_shape(store, n_rows), np.dtype(store.dtype)) for store in stores]
        place = {store.attr.name: i for i, store in enumerate(stores)}
        places = [place[store.attr.name] for store in results if store.attr.name != DOUBT]
        self._chosen = None if places == [*place.values()] else places

        names = [*(given.name for given in built.inputs), *place]
        outputs = [np.broadcast_to(np.zeros((), dtype), shape) for shape, dtype in self._forms]
        self._contract = contract(
            [*inputs, *outputs], [built.layout.named[x].origin for x in names]
        )
        doubt = np.zeros(1, next(s.dtype for s in built.stores if s.attr.name == DOUBT))
        self._doubt: Any = doubt.data
        space.addresses[DOUBT][:] = address(doubt)
        space.frames[:, Slot.LAST_DATA_ROW] = n_rows - 1
        for slot, value in {
            Control.CONTRACT: address(self._contract),
            Control.N_ROWS: n_rows,
            Control.BATCH_SIZE: n_rows,
            Control.STEPS_WANTED: 1,
        }.items():
            space.control[slot] = value
        self._enter = _entry(jit.addresses([Enter()], built.target)[Enter()])
        self._address = ctypes.c_void_p(space.control_address)
        self._crew = Crew(space) if built.n_shares > 1 else None

    def __call__(self, arrays: tuple[Any, ...], trusted: bool = False) -> list[Array] | None:
        outputs = []
        for form in self._forms:
            outputs.append(np.empty(*form))
        if self._crew is None:
            self._enter(self._address, (*arrays, *outputs))
        else:
            with self._crew:
                self._enter(self._address, (*arrays, *outputs))
        if not self._control[STEPS_DONE] or (self._doubt[0] and not trusted):
            return None
        return outputs if self._chosen is None else [outputs[i] for i in self._chosen]


def _shape(store: Node, n_rows: int) -> tuple[int, ...]:
    shape = count(store.rows, n_rows), store.cols
    return shape if store.attr.ndim == 2 else (shape[0] * shape[1],)[: store.attr.ndim]
