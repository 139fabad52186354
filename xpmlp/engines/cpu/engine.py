"""Running a compiled program: its arrays on the way in and out."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.compiler.describe import describe
from xpmlp.engines.cpu.build import Build, build
from xpmlp.engines.cpu.driver import Control
from xpmlp.engines.cpu.tape import Slot
from xpmlp.engines.cpu.target import Target
from xpmlp.engines.cpu.threads import Team
from xpmlp.engines.cpu.workspace import Workspace, address
from xpmlp.engines.interface import Job
from xpmlp.engines.signature import arrays_of, dtype_for_kernels, graph_of, outputs

MOST_BYTES_SPARED = 2**19
"""Setting up a workspace takes longer than a small run, so each build keeps one this small."""


@dataclass(frozen=True)
class CpuEngine:
    target: Target
    n_threads: int

    def start(self, job: Job) -> "CpuRun":
        built = build(graph_of(job), job.batch_size, self.n_threads, self.target)
        return CpuRun(job, built)


class CpuRun:
    def __init__(self, job: Job, built: Build) -> None:
        try:
            space: Workspace = built.spares.pop()
        except IndexError:
            space = Workspace(built)
        self._built, self._space = built, space
        self._team = Team(built, space)
        self._arrays: dict[str, Array] = {}  # Those whose addresses the frames hold.
        self._results = outputs(built.stores, "rows", job.n_rows, np.empty)
        self._point_at(self._results)
        self._point_at({name: _readable(array) for name, array in arrays_of(job).items()})
        space.frames[:, Slot.LAST_DATA_ROW] = job.n_rows - 1
        space.control[Control.N_ROWS] = job.n_rows
        space.control[Control.BATCH_SIZE] = job.batch_size
        space.control[Control.STEPS_DONE] = 0
        self.assign(job.state)

    def __del__(self) -> None:
        if hasattr(self, "_space") and self._space.memory.size <= MOST_BYTES_SPARED:
            self._built.spares.append(self._space)

    @property
    def steps(self) -> int:
        return int(self._space.control[Control.STEPS_DONE])

    def advance(self, steps: int) -> Arrays:
        logs = outputs(self._built.stores, "log", steps, np.empty)
        self._point_at(logs)
        self._team.advance(steps)
        return logs

    def assign(self, state: Arrays) -> None:
        for name, array in state.items():
            self._space.state[name][...] = array

    def state(self, names: Iterable[str] | None = None) -> Arrays:
        packed = self._space.state
        return {name: packed[name].copy() for name in (packed if names is None else names)}

    def results(self) -> Arrays:
        return self._results

    def explain(self) -> list[str]:
        built = self._built
        sources = (f"; {type(k).__name__}\n{k.write(built.target).source()}" for k in built.kernels)
        return [describe(built.plan), "\n\n".join(sources)]

    def _point_at(self, arrays: Arrays) -> None:
        self._arrays |= arrays
        for name, array in arrays.items():
            self._space.addresses[name][:] = address(array)


def _readable(array: Array) -> Array:
    """This copies only an array that is not contiguous, not aligned, or not of a C type."""
    array = np.ascontiguousarray(array, dtype_for_kernels(array.dtype))
    return array if array.flags.aligned else array.copy()
