"""A run's arrays on a card: its data, and the copies of its state into the arena and out of it."""

import math
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import UPLOAD_BYTES, Backend
from xpmlp.compiler.storage import round_up
from xpmlp.engines.cuda.build import Build
from xpmlp.engines.cuda.copies import Copier, Copies, Copy, is_plain, width_to_check
from xpmlp.engines.cuda.queue import SharedQueue
from xpmlp.engines.interface import Job, Picked
from xpmlp.engines.signature import ZERO, dtype_for_kernels, parts_of

MOST_IN_ONE_BLOCK = 2**20
"""Arrays that share an allocation are all held as long as any is, so only small ones do."""


class Place(NamedTuple):
    """Where an array of the state lies in the arena."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    size: int

    def view(self, memory: Any, offset: int, backend: Backend) -> Array:
        return backend.xp.ndarray(self.shape, self.dtype, memory + offset)


def places_in(built: Build) -> dict[str, Place]:
    places = {}
    for kind, name, shape, dtype in built.inputs:
        if kind in ("state", "borrowed"):
            size = math.prod(shape) * np.dtype(dtype).itemsize
            places[name] = Place(built.layout.named[name].offset, shape, np.dtype(dtype), size)
    return places


def copy_in(to: int, x: Array, place: Place, backend: Backend) -> Copy:
    """The copy that takes `x`, from the host or any card, to the address `to`."""
    if x.shape != place.shape:
        raise ValueError(f"State of shape {place.shape} cannot be given the shape {x.shape}.")
    if isinstance(x, np.ndarray | np.generic):
        if getattr(x, "base", None) is ZERO:
            return to, 0, place.size, 0, None
        if place.size <= UPLOAD_BYTES:
            return to, np.asarray(x, place.dtype).tobytes(), place.size, 0, None
    if not (is_plain(x, backend) and x.dtype == place.dtype):
        with backend.active():
            x = backend.xp.ascontiguousarray(backend.asarray(x), place.dtype)
    return to, x.data.ptr, place.size, 0, x


def room_for(x: Array, backend: Backend) -> tuple[Array, Copy]:
    """New memory on the current card for a host array, and the copy that fills it."""
    there, place = backend.xp.ndarray(x.shape, x.dtype), Place(0, x.shape, x.dtype, x.nbytes)
    to, source, size, width, owner = copy_in(there.data.ptr, x, place, backend)
    return there, (to, source, size, width, (owner, there))


def arrays_on_card(job: Job, backend: Backend, shared: SharedQueue | None) -> dict[str, Array]:
    """A job's data in the dtypes that kernels read. Runs of a `shared` queue share one copy.

    A host matrix whose rows are picked is left on the host.
    """
    arrays = {}
    for name, given in job.data.items():
        x = given.matrix if isinstance(given, Picked) else given
        if x is not given and isinstance(x, np.ndarray):
            arrays[name] = np.asarray(x, dtype_for_kernels(x.dtype))
        else:
            convert = partial(_converted, name, x, backend)
            arrays |= shared.once((name, id(x)), convert, x) if shared else convert()
    return arrays


def _converted(name: str, matrix: Any, backend: Backend) -> Arrays:
    arrays = parts_of(name, matrix)
    for key, x in arrays.items():
        if not (is_plain(x, backend) and x.dtype == dtype_for_kernels(x.dtype)):
            x = backend.asarray(x)
            arrays[key] = backend.xp.ascontiguousarray(x, dtype_for_kernels(x.dtype))
    return arrays


class Fetch(Copies):
    """Copies of parts of the state in an `arena`, in new memory on the current card."""

    def __init__(
        self, kind: Copier, arena: Array, places: dict[str, Place], backend: Backend
    ) -> None:
        self._places, self._backend, allocate = places, backend, backend.xp.cuda.alloc
        total, start = sum(round_up(x.size, 256) for x in places.values()), arena.data.ptr
        block, used = allocate(total) if total <= MOST_IN_ONE_BLOCK else None, 0
        self._unclaimed: dict[str, tuple[Any, int]] = {}
        copies: list[Copy] = []
        for name, (offset, _, dtype, size) in places.items():
            memory, at = (allocate(size), 0) if block is None else (block, used)
            self._unclaimed[name], used = (memory, at), used + round_up(size, 256)
            copies.append((memory.ptr + at, start + offset, size, width_to_check(dtype), memory))
        super().__init__(kind, copies, arena)

    def has(self, names: Collection[str]) -> bool:
        return all(map(self._unclaimed.__contains__, names))

    def claim(self, names: Collection[str]) -> Arrays:
        """These arrays, which nobody else will get."""
        claimed = {name: self._unclaimed.pop(name) for name in names}
        return {name: self._places[name].view(*x, self._backend) for name, x in claimed.items()}
