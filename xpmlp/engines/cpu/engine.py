"""Running a compiled program: its memory, its threads, and its arrays on the way in and out."""

import ctypes
from dataclasses import dataclass
from functools import cache

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.engines.cpu.build import Build, build
from xpmlp.engines.cpu.driver import Control
from xpmlp.engines.cpu.tape import Slot
from xpmlp.engines.cpu.target import Target
from xpmlp.engines.cpu.threads import Team, address
from xpmlp.engines.interface import Job
from xpmlp.engines.signature import dtype_for_kernels, inputs_of, name_of, outputs

PAGE, HUGE_PAGE = 2**12, 2**21


@dataclass(frozen=True)
class CpuEngine:
    target: Target
    n_threads: int

    def start(self, job: Job) -> "CpuRun":
        built = build(job.program, inputs_of(job), job.batch_size, self.n_threads, self.target)
        # This copies only an array that is not contiguous, not aligned, or not of a C type.
        data = {k: np.require(x, dtype_for_kernels(x), ["C", "A"]) for k, x in job.data.items()}
        return CpuRun(job, data, built)


class CpuRun:
    def __init__(self, job: Job, data: Arrays, built: Build) -> None:
        self._job, self._built, layout = job, built, built.layout
        self._results = outputs(built.stores, "rows", job.n_rows, np.empty)
        self._arrays = {**data, **self._results}

        scratch = -(-layout.scratch_bytes // PAGE) * PAGE
        arena = -(-layout.arena_bytes // PAGE) * PAGE
        self._memory = allocate(arena + built.n_shares * scratch)
        for name, array in job.state.items():
            self._packed(name)[...] = array

        length = -(-(Slot.OUTSIDE + len(layout.outside)) // 32) * 32
        words = allocate(8 * (32 + built.n_shares * length)).view(np.int64)
        words[:] = 0
        self._control, self._frames = words[:32], words[32:].reshape(built.n_shares, length)
        self._frames[:, Slot.ARENA] = start = address(self._memory)
        self._frames[:, Slot.SCRATCH] = start + arena + scratch * np.arange(built.n_shares)
        self._frames[:, Slot.LAST_DATA_ROW] = job.n_rows - 1
        self._point_at(self._arrays)
        for slot, value in {
            Control.TAPE: address(built.tape),
            Control.FRAMES: address(self._frames),
            Control.FRAME_LENGTH: length,
            Control.N_ROWS: job.n_rows,
            Control.BATCH_SIZE: job.batch_size,
            Control.WORK: built.work,
            Control.YIELD: _sched_yield(),
        }.items():
            self._control[slot] = value
        self._team = Team(built, self._control, self._frames)

    @property
    def steps(self) -> int:
        return int(self._control[Control.STEPS_DONE])

    def advance(self, steps: int) -> Arrays:
        logs = outputs(self._built.stores, "log", steps, np.empty)
        self._point_at(logs)
        self._arrays |= logs  # They must outlive the threads, whatever ends this call.
        self._team.advance(steps)
        return logs

    def state(self) -> Arrays:
        return {name: self._packed(name).copy() for name in self._job.state}

    def results(self) -> Arrays:
        return self._results

    def _point_at(self, arrays: Arrays) -> None:
        for name, array in arrays.items():
            self._frames[:, self._built.layout.named[name].origin] = address(array)

    def _packed(self, name: str) -> Array:
        """A view of one of the state's arrays, among its padding."""
        like, buffer = self._job.state[name], self._built.layout.named[name]
        strides = (buffer.stride * buffer.itemsize, buffer.itemsize)[2 - like.ndim :]
        return np.ndarray(like.shape, name_of(like.dtype), self._memory, buffer.offset, strides)


def allocate(size: int) -> Array:
    """Aligned bytes. From 4 MiB up NumPy asks for huge pages, which products run faster on."""
    alignment = HUGE_PAGE if size >= HUGE_PAGE // 2 else 128
    memory = np.empty(-(-size // alignment) * alignment + alignment, np.uint8)
    start = -address(memory) % alignment
    return memory[start : start + size]


@cache
def _sched_yield() -> int | None:
    return ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value
