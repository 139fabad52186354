"""Running small programs on an engine directly."""

import ctypes
import mmap

import numpy as np

from tests.helpers import WINDOWS
from xpmlp.backend import NUMPY
from xpmlp.compiler.trace import Traced
from xpmlp.engines import Launcher
from xpmlp.engines.interface import Job
from xpmlp.engines.reference import ReferenceRun
from xpmlp.engines.signature import inputs_of

PAGE_NOACCESS = 1


def graph_of(job, state="state"):
    return Traced(job.program, inputs_of(job, state))


def start(job, launcher):
    """A run of `job`, on the compiled engine unless the launcher says otherwise."""

    def compiled(engine):
        run = engine.start(job, traced := graph_of(job))
        run.set_constants(traced.constants)
        return run

    return launcher.compile(compiled) or ReferenceRun(job, launcher.backend)


def advance(run, steps):
    """The logs of so many more steps."""
    run.advance(steps)
    return run.logs()


def run(program, data, state=None, *, engine, batch_size=None, sweeps=1, n_threads=None):
    """Everything that `program` gives, by name."""
    n_rows = len(next(iter(data.values())))
    job = Job(program, data, state or {}, n_rows, batch_size or n_rows)
    started = start(job, Launcher(NUMPY, engine, n_threads))
    logs = advance(started, sweeps * job.steps_per_sweep)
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
    fence = ctypes.c_void_p(memory.ctypes.data + pages), ctypes.c_size_t(mmap.PAGESIZE)
    if WINDOWS:
        assert ctypes.windll.kernel32.VirtualProtect(*fence, PAGE_NOACCESS, (ctypes.c_uint32 * 1)())
    else:
        assert ctypes.CDLL(None).mprotect(*fence, 0) == 0
    copy = memory[pages - array.nbytes : pages].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
