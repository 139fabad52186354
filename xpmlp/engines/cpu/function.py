"""A compiled program as a function: one step, from the caller's arrays to new ones."""

import ctypes
from typing import Any

import numpy as np

from xpmlp.arrays import Array
from xpmlp.compiler.graph import BATCH, Node
from xpmlp.compiler.trace import Traced
from xpmlp.engines.cpu import jit
from xpmlp.engines.cpu.binding import Enter, Form, contract
from xpmlp.engines.cpu.build import Build
from xpmlp.engines.cpu.driver import Control
from xpmlp.engines.cpu.threads import Crew
from xpmlp.engines.cpu.workspace import Workspace, address
from xpmlp.engines.interface import DOUBT, Job

STEPS_DONE = int(Control.STEPS_DONE)
_entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)


class CpuFunction:
    """Only one thread may be in it at a time."""

    def __init__(self, job: Job, built: Build, traced: Traced) -> None:
        self._space = space = Workspace(built)
        space.set_constants(traced.constants)
        results = traced.results
        self.size, self._control, self._has_rows = space.memory.size, space.control, bool(job.data)
        stores = {store.attr.name: store for store in built.stores}
        doubt = np.zeros(1, stores.pop(DOUBT).dtype)
        self._doubt: Any = doubt.data
        space.addresses[DOUBT][:] = address(doubt)

        self._outputs = [_form(store) for store in stores.values()]
        places = [
            [*stores].index(store.attr.name) for store in results if store.attr.name in stores
        ]
        self._chosen = None if len(places) == len(stores) else places

        forms = {name: Form((BATCH, *x.shape[1:]), x.dtype) for name, x in job.data.items()}
        forms |= {name: Form(x.shape, x.dtype) for name, x in job.state.items()}
        forms |= zip(stores, self._outputs, strict=True)
        slots = [built.layout.named[name].origin for name in forms]
        self._contract = contract([*forms.values()], slots)
        space.control[Control.CONTRACT] = address(self._contract)
        space.control[Control.BATCH_SIZE] = job.batch_size
        space.control[Control.STEPS_WANTED] = 1
        self._expect(1)

        self._enter = _entry(jit.addresses([Enter()], built.target)[Enter()])
        self._address = ctypes.c_void_p(space.control_address)
        self._crew = Crew(space) if built.n_shares > 1 else None

    def __call__(self, arrays: tuple[Any, ...], trusted: bool = False) -> list[Array] | None:
        if self._has_rows and len(arrays[0]) != self._n_rows:
            self._expect(len(arrays[0]))
        outputs = []
        for form in self._sized:
            outputs.append(np.empty(*form))
        if self._crew is None:
            self._enter(self._address, (*arrays, *outputs))
        else:
            with self._crew:
                self._enter(self._address, (*arrays, *outputs))
        if not self._control[STEPS_DONE] or (self._doubt[0] and not trusted):
            return None
        return outputs if self._chosen is None else [outputs[i] for i in self._chosen]

    def _expect(self, n_rows: int) -> None:
        self._sized: list[Any] = [
            (tuple(n_rows if n is BATCH else n for n in shape), dtype)
            for shape, dtype in self._outputs
        ]
        self._n_rows = self._control[Control.N_ROWS] = n_rows


def _form(store: Node) -> Form:
    shape = (store.cols,) if store.attr.ndim == 1 and store.rows == 1 else store.shape
    return Form(shape[: store.attr.ndim], np.dtype(store.dtype))
