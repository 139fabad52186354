"""A job of one step on a card. It checks its own arrays, so a repeated call waits only once."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from xpmlp.arrays import Array
from xpmlp.backend import Backend
from xpmlp.engines.cuda.build import Build
from xpmlp.engines.interface import NONFINITE, CompiledRun, Job
from xpmlp.engines.signature import dtype_for_kernels


class CudaFunction:
    """Each call is a run, from `start`, so its memory and graphs are kept as any run's are."""

    size = 0

    def __init__(
        self, backend: Backend, job: Job, built: Build, start: Callable[[Job], CompiledRun]
    ) -> None:
        self.key, self._backend, self._start = (CudaFunction, backend.name, built), backend, start
        results = (x.attr.name for x in built.stores if x.attr.kind in ("rows", "array"))
        self.places = {name: place for place, name in enumerate(results)}
        self.nonfinite_flag: Any = (0,)
        self._inputs, self._n_data = built.inputs, len(job.data)
        self._n_given = len(job.data) + len(job.state)
        self._job = replace(job, program=None, data={}, state={})  # type: ignore[arg-type]

    def __call__(self, arrays: tuple[Any, ...], constants: Array) -> list[Array] | None:
        if len(arrays) != len(self._inputs) or not all(
            map(self._suits, arrays, range(len(arrays)))
        ):
            return None
        named = [(given.name, x) for given, x in zip(self._inputs, arrays, strict=True)]
        data, state = dict(named[: self._n_data]), dict(named[self._n_data :])
        n_rows, *others = {x.shape[0] for x in data.values()} or {1}
        if others or not 0 < n_rows <= self._job.batch_size:
            return None
        run = self._start(replace(self._job, data=data, state=state, n_rows=n_rows))
        run.set_constants(constants)
        run.advance(1)
        self.nonfinite_flag = run.logs().get(NONFINITE, (0,))
        return [*run.results().values()]

    def _suits(self, x: Any, place: int) -> bool:
        """A user's host array does not: the results would have to go to the host too."""
        kind, name, shape, dtype = self._inputs[place]
        if type(x) is np.ndarray:
            is_counter = "." in name and shape == () and dtype == "int64"
            if not (is_counter or place >= self._n_given):  # The rest were captured by the trace.
                return False
        elif type(x) is not self._backend.xp.ndarray or x.data.device_id != self._backend.device.id:
            return False
        if kind == "data":
            return x.shape[1:] == shape[1:] and dtype_for_kernels(x.dtype) == dtype
        return bool(x.shape == shape and x.dtype == dtype)
