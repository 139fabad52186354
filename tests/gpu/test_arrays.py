"""Arrays on a card are used where they lie, in order with their library's own work."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import pytest

from tests.helpers import assert_same_bits
from xpmlp.backend import library_of, to_numpy
from xpmlp.engines.cuda.engine import CudaRun
from xpmlp.trial import CASES

CASE = CASES["phases"]
CYCLES = 10**9  # Half a second or so: far longer than a fit that did not wait would take.
STALL = 'extern "C" __global__ void stall(long long n) { for (n += clock64(); clock64() < n;); }'


class Library(NamedTuple):
    put: Callable
    address: Callable
    stream: AbstractContextManager
    """One that the default stream does not wait for."""
    late: Callable
    """Twice an array, on the current stream, written long after the call has returned."""


def _cupy(cupy):
    def late(x):
        cupy.RawKernel(STALL, "stall")((1,), (1,), (cupy.int64(CYCLES),))
        return 2 * x

    return Library(cupy.asarray, lambda x: x.data.ptr, cupy.cuda.Stream(non_blocking=True), late)


def _torch(_):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")

    def late(x):
        torch.cuda._sleep(CYCLES)
        return 2 * x

    stream = torch.cuda.stream(torch.cuda.Stream())
    return Library(lambda x: torch.asarray(x, device="cuda"), torch.Tensor.data_ptr, stream, late)


def _jax(_):
    jax = pytest.importorskip("jax")
    try:
        card = jax.devices("cuda")[0]
    except RuntimeError:
        pytest.skip("needs a CUDA build of JAX, and JAX_PLATFORMS=cpu,cuda")

    @jax.jit
    def late(x):
        slow = jax.numpy.full((8192, 8192), x[0, 0])
        for _ in range(16):
            slow = jax.numpy.tanh(jax.numpy.matmul(slow, slow, precision="highest"))
        return jax.numpy.where(slow.max() <= 2, 2 * x, 0)

    # JAX always works on streams of its own.
    return Library(
        lambda x: jax.device_put(x, card), lambda x: x.unsafe_buffer_pointer(), nullcontext(), late
    )


@pytest.fixture(params=[_cupy, _torch, _jax], ids=["cupy", "torch", "jax"])
def library(request, cupy):
    return request.param(cupy)


def test_kernels_read_the_callers_own_memory(library, runs):
    x, y = map(library.put, CASE.data())
    CASE.trained((x, y), engine="compiled")
    CASE.model(engine="compiled").predict(x)
    assert len(runs) == 3
    for run in runs:
        addresses = [a.data.ptr for a in run._arguments if a.ndim]
        assert library.address(x) in addresses
    assert_same_bits([x], CASE.data()[:1])


def test_results_are_the_kind_of_array_that_came_in(library):
    host, net = CASE.data()[0], CASE.model(backend="cupy", engine="compiled")
    x = library.put(host)
    for method in net.predict, net.classify:
        result = method(x)
        assert (type(result), library_of(result)) == (type(x), library_of(x))
        assert type(method(host)) is type(host)
        assert to_numpy(result).tolist() == method(host).tolist()


def test_data_that_the_callers_stream_has_yet_to_write_is_waited_for(library):
    host, labels = CASE.data()
    expected = CASE.trained((2 * host, labels), backend="cupy", engine="compiled")
    with library.stream:
        x, y = library.put(host), library.put(labels)
        # Compiling and loading kernels would hide a missing wait, so that is done first.
        CASE.trained((library.late(-x), y), engine="compiled")
        actual = CASE.trained((library.late(x), y), engine="compiled")
    assert_same_bits(actual, expected)


def test_launches_go_to_cupys_current_stream(cupy, monkeypatch):
    streams, enqueue = set(), CudaRun._enqueue

    def recorded(*arguments):
        streams.add(cupy.cuda.get_current_stream().ptr)
        enqueue(*arguments)

    monkeypatch.setattr(CudaRun, "_enqueue", recorded)
    wide = CASES["library"]
    expected = wide.trained(backend="cupy", engine="compiled")
    streams.clear()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        # A launch that strayed to the default stream would come too late.
        with cupy.cuda.Stream.null:
            cupy.RawKernel(STALL, "stall")((1,), (1,), (cupy.int64(CYCLES),))
        assert_same_bits(wide.trained(backend="cupy", engine="compiled"), expected)
    assert streams == {stream.ptr}
