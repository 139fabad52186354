"""The CPU engine under suspicion: on every vector width, in memory that shows any trespass."""

import math

import pytest

pytest.importorskip("llvmlite")

from tests.engines.jobs import fenced
from xpmlp.engines import spares
from xpmlp.engines.cpu import build, engine, layout, partition, target, threads, traffic, workspace

POISON = 0xFF  # NaN as a float, and out of range as an index.

# The name of a processor, a feature that the host needs to run its code, and its vectors.
X86_TARGETS = {
    "avx512": ("x86-64-v4", "avx512vl", 64, 32),
    "avx2": ("x86-64-v3", "avx2", 32, 16),
    "sse": ("x86-64-v2", "sse4.2", 16, 16),
}


@pytest.fixture(scope="module", params=["host", *X86_TARGETS])
def cpu(request):
    """A target, which `MLP` also compiles for while this lasts."""
    chosen = host = target.host_target()
    if request.param != "host":
        name, feature, *vectors = X86_TARGETS[request.param]
        if f"+{feature}" not in host.features.split(","):
            pytest.skip(f"this processor has no {feature}")
        chosen = target.Target(host.triple, name, "", *vectors, host.cores)
    elif host.is_x86:
        pytest.skip("one of the named targets has the same vectors")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(target, "host_target", lambda: chosen)
        yield chosen


@pytest.fixture(scope="module")
def guarded():
    """Runs begin in poisoned memory, and must leave the poison after every buffer whole.

    Reading padding or a value not yet computed then shows as NaN in the results.
    """
    allocate, advance = workspace.allocate, engine.CpuRun.advance

    def poisoned(size):
        memory = allocate(size)
        memory[:] = POISON
        return memory

    def checked(run, steps):
        advance(run, steps)
        placed = run._built.layout
        buffers = [*placed.named.values(), *placed._buffers.values()]
        ends = {b.offset + b.size for b in buffers if b.origin == layout.Slot.ARENA}
        for end in ends:
            assert (run._space.memory[end - layout.SLACK : end] == POISON).all()
        # Stages lay out the scratch memory in turn, so only its very end is never in use.
        for start in run._space.frames[:, layout.Slot.SCRATCH] - run._space.memory.ctypes.data:
            end = start + placed.scratch_bytes
            assert (run._space.memory[max(end - layout.SLACK, start) : end] == POISON).all()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workspace, "allocate", poisoned)
        patch.delattr(engine.CpuRun, "__del__")  # So that no run takes over used memory.
        spares.SPARES.kept.clear()
        build.build.cache_clear()
        patch.setattr(engine.CpuRun, "advance", checked)
        patch.setattr(engine, "outputs", _fenced_outputs(engine.outputs))
        yield


@pytest.fixture(scope="module", params=["whole", "chunked", "owned"])
def eager_threads(request):
    """Small problems take the paths of large ones: threads, several blocks, and split sums."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "WORTH_STARTING_THREADS", 0)
        patch.setattr(partition, "WORTH_SHARING_A_STEP", 0)
        patch.setattr(threads, "SURE_TO_GAIN", 0)
        patch.setattr(partition, "WORTH_A_THREAD", 1)
        patch.setattr(partition, "TILE_ROWS", 3)
        patch.setattr(traffic, "count_chunks", lambda *_: 3 * (request.param == "chunked"))
        patch.setattr(traffic, "WORTH_OWNING", -math.inf if request.param == "owned" else math.inf)
        patch.setattr(traffic, "FEWEST_ROWS_OWNED", 1)
        build.build.cache_clear()
        yield
    build.build.cache_clear()


def _fenced_outputs(outputs):
    return lambda *args: {name: fenced(array) for name, array in outputs(*args).items()}
