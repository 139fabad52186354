"""The benchmark's kernels, and what ptxas says of them. None of this needs a card."""

import re

import numpy as np

from benchmarks.workloads import GPU
from tests.engines.jobs import graph_of
from xpmlp import SGD, Adam
from xpmlp.engines import trees
from xpmlp.engines.cuda.blocks import Launch
from xpmlp.engines.cuda.build import build
from xpmlp.engines.cuda.launches import OPTIONS
from xpmlp.engines.cuda.tiling import THREADS
from xpmlp.engines.interface import Job
from xpmlp.engines.traces import FlatProgram
from xpmlp.maths.architecture import Architecture
from xpmlp.maths.optimizers import OptimizerState
from xpmlp.maths.random import Deck
from xpmlp.training.steps import Predict, Train

SHARED_LIMITS = {"sm_75": 64 * 2**10, "sm_80": 163 * 2**10, "sm_90": 227 * 2**10}
WORKLOADS = {workload.name: workload for workload in GPU}


def built(name, card="sm_90", dtype="float32", precision=None, training=True):
    def like(*shape, dtype=dtype):
        return np.broadcast_to(np.zeros((), dtype), shape)

    workload = WORKLOADS[name]
    network = Architecture(workload.sizes, loss="cross_entropy", dtype=dtype).network()
    optimizer = Adam() if workload.adam else SGD()
    data = {"x": like(workload.rows, workload.sizes[0]), "y": like(workload.rows, 1, dtype="int32")}
    count, parameters = (
        like(dtype="int64"),
        {p.name: like(*p.shape) for p in network.layout.parameters},
    )
    state = {"parameters": parameters, "seed": count, "epoch": count}
    state["optimizer"] = OptimizerState(None, count, dict.fromkeys(optimizer.slots, parameters), {})
    state |= {"deck": Deck(count, count, count)} if workload.steps > 1 else {}
    step = Train(network, optimizer, accuracy=True) if training else Predict(network)
    job = Job(
        FlatProgram(step, state), data, trees.flatten(state), workload.rows, workload.batch_size
    )
    return build(graph_of(job), job.batch_size, precision, SHARED_LIMITS[card])


def launches_of(source):
    return [item for item in source.sequence if isinstance(item, Launch)]


def ptxas_log(source, card):
    from cuda.bindings import nvrtc

    # CuPy always adds the flag for denormals.
    options = [*OPTIONS, f"-arch={card}", "-ftz=true", "--ptxas-options=-v"]
    _, program = nvrtc.nvrtcCreateProgram(source.text.encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [x.encode() for x in options])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    return log.decode()


def registers(launch, log):
    """How many each thread of a launch has."""
    return int(re.search(rf"entry function '{launch.name}'.*?Used (\d+) reg", log, re.DOTALL)[1])


def blocks_that_fit(launch, log):
    """How many of a launch's blocks a multiprocessor of sm_90 holds at once.

    It has 2,048 threads; 65,536 registers, which go to a thread eight at a time; and 228 KiB of
    shared memory, of which CUDA keeps 1 KiB for each block.
    """
    by_registers = 2**16 // (THREADS * -(-registers(launch, log) // 8) * 8)
    return min(2048 // THREADS, by_registers, 228 * 2**10 // (launch.shared_bytes + 2**10))
