"""Running small programs on an engine directly."""

import ctypes
import mmap

import numpy as np

from xpmlp.backend import NUMPY
from xpmlp.engines import Launcher
from xpmlp.engines.interface import Job


def run(program, data, state=None, *, engine, batch_size=None, sweeps=1, n_threads=None):
    """Everything that `program` gives, by name."""
    n_rows = len(next(iter(data.values())))
    job = Job(program, data, state or {}, n_rows, batch_size or n_rows)
    started, name = Launcher(NUMPY, engine, n_threads).start(job)
    assert name == engine
    logs = started.advance(sweeps * job.steps_per_sweep)
    return {**logs, **started.state(), **started.results()}


def apply(function, *matrices, engine="compiled"):
    """`function(xp, *matrices)`, for a function that gives a row for each row."""

    def program(values, batch, *, xp):
        return {"result": function(xp, *(batch.rows_of(values[name]) for name in data))}

    data = {f"x{i}": fenced(matrix) for i, matrix in enumerate(matrices)}
    return run(program, data, engine=engine)["result"]


def fenced(array):
    """A copy of `array` that ends where a page begins which may not be touched."""
    pages = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(memory.ctypes.data + pages)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[pages - array.nbytes : pages].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
