"""The card catches a planted fault of each kind, and passes the same code without the fault."""

import numpy as np
import pytest

SOURCE = r"""
extern "C" {
__global__ void read_at(const int* x, int* out, long long i) { *out = x[i]; }
__global__ void write_at(int* x, int*, long long i) { x[i] = 1; }
__global__ void shared_at(int*, int* out, long long i) {
    extern __shared__ int cells[];
    *out = cells[i];
}
__global__ void misaligned(char* x, int* out, long long i) { *out = *(int*)(x + i); }
__global__ void barrier(int*, int*, long long n) { if (threadIdx.x < n) __syncthreads(); }
__global__ void shuffle(int* x, int*, long long n) {
    if (threadIdx.x < n) x[threadIdx.x] = __shfl_xor_sync(0xffffffff, threadIdx.x, 1);
}
__global__ void trap(int*, int*, long long really) { if (really) __trap(); }
__global__ void lacking(int* x, int*, long long really) { if (really) *x = __brev(*x); }
__global__ void neighbour(int* out, int step, bool wait) {
    __shared__ int cells[64];
    cells[threadIdx.x] = threadIdx.x;
    if (wait) __syncthreads();
    out[threadIdx.x] = ((volatile int*)cells)[threadIdx.x ^ step];
}
__global__ void last_block(int* out) { *out = blockIdx.x; }
__global__ void powers(float* x, int turns) {
    #pragma unroll 1
    while (turns--) x[threadIdx.x] = fmaf(x[threadIdx.x], x[threadIdx.x], 1);
    __syncthreads();
}
}
"""


@pytest.fixture
def cupy(software_card):
    import cupy

    return cupy


@pytest.fixture
def launch(cupy):
    def call(name, *arguments, blocks=1):
        kernel = cupy.RawModule(code=SOURCE).get_function(name)
        kernel((blocks,), (64,), arguments, shared_mem=40)

    return call


@pytest.fixture
def fault(cupy, software_card):
    """Waits for the card, and gives the fault that CuPy then raises, or ""."""

    def heard():
        try:
            cupy.cuda.Device().synchronize()
        except cupy.cuda.runtime.CUDARuntimeError as error:
            found = software_card.take_fault()
            if found in str(error):
                return found
            raise
        return software_card.take_fault() and "one that CuPy did not hear of"

    return heard


@pytest.mark.parametrize(
    ("kernel", "right", "wrong", "words"),
    [
        ("read_at", 69, 70, "out of bounds: a read of 4 bytes at byte 280 of 280"),
        ("read_at", 0, -1, "out of bounds: a read"),
        ("write_at", 69, 70, "out of bounds: a write"),
        ("write_at", 0, 2**50, "out of bounds: a write"),
        ("shared_at", 9, 10, "out of bounds: byte 40 of 40 in shared memory"),
        ("misaligned", 4, 2, "misaligned"),
        ("barrier", 64, 33, "only part of a block"),
        ("shuffle", 32, 31, "only part of a warp"),
        ("trap", 0, 1, "a trap"),
        ("lacking", 0, 1, "an instruction that the card lacks, by `brev"),
    ],
)
def test_a_kernel_that_goes_wrong_is_stopped(kernel, right, wrong, words, cupy, launch, fault):
    with cupy.cuda.using_allocator(None):
        arrays = cupy.zeros(70, "int32"), cupy.zeros(1, "int32")
    launch(kernel, *arrays, np.int64(right))
    assert not fault()
    launch(kernel, *arrays, np.int64(wrong))
    assert words in fault()


def test_freed_memory_and_another_cards_are_out_of_reach(cupy, launch, fault):
    with cupy.cuda.using_allocator(None):
        freed = np.uint64(cupy.zeros(1, "int32").data.ptr)
    launch("last_block", freed)
    assert "out of bounds" in fault()
    with cupy.cuda.Device(1):
        other = cupy.empty(1, "int32")
    launch("last_block", np.uint64(other.data.ptr))
    assert "another card" in fault()


def test_new_memory_is_full_of_nan(cupy):
    with cupy.cuda.using_allocator(None):
        assert np.isnan(cupy.empty(5).get()).all()


@pytest.mark.parametrize("step", [1, 32], ids=["within a warp", "between warps"])
@pytest.mark.parametrize("wait", [True, False])
def test_a_missing_barrier_changes_the_result_backwards(step, wait, cupy, launch, software_card):
    results = []
    for order in "forwards", "backwards":
        with software_card.in_order(order):
            launch("neighbour", out := cupy.empty(64, "int32"), np.int32(step), np.bool(wait))
        results.append(out.tolist())
    assert (results[0] == results[1]) == wait
    assert (results[0] == [i ^ step for i in range(64)]) == wait


def test_blocks_that_write_one_place_change_the_result_backwards(cupy, launch, software_card):
    for order, last in ("forwards", 4), ("backwards", 0):
        with software_card.in_order(order):
            launch("last_block", out := cupy.empty(1, "int32"), blocks=5)
        assert out.tolist() == [last]


def by_graph(x):
    import cupy

    cupy.negative(out := cupy.zeros_like(x), out=out)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        cupy.negative(x, out=out)
        graph = stream.end_capture()
    graph.launch()


READS = {"kernel": lambda x: -x, "product": lambda x: x @ x, "copy": lambda x: x.copy()}
READS["graph"] = by_graph
ORDERINGS = {
    "nothing": lambda first, second: None,
    "an event": lambda first, second: second.wait_event(first.record()),
    "the host": lambda first, second: first.synchronize(),
}


@pytest.mark.parametrize("ordering", ORDERINGS)
@pytest.mark.parametrize("read", READS)
def test_reading_what_another_stream_wrote_needs_an_order(read, ordering, cupy, fault):
    first, second = cupy.cuda.Stream(), cupy.cuda.Stream()
    with first:
        x = cupy.ones((3, 3))
    ORDERINGS[ordering](first, second)
    with second:
        READS[read](x)
    assert ("a read of what another stream wrote" in fault()) == (ordering == "nothing")


@pytest.mark.parametrize(
    ("earlier", "words"), [(lambda x: -x, "read"), (lambda x: x.fill(2), "wrote")]
)
def test_writing_what_another_stream_still_uses_is_a_race(earlier, words, cupy, fault):
    x = cupy.ones(3)
    assert not fault()
    earlier(x)
    with cupy.cuda.Stream(non_blocking=True):
        x.fill(3)
    assert f"a write of what another stream {words}" in fault()


@pytest.mark.parametrize("non_blocking", [True, False])
def test_the_default_stream_is_ordered_only_with_blocking_streams(non_blocking, cupy, fault):
    with cupy.cuda.Stream(non_blocking=non_blocking):
        x = cupy.ones(3)
    x + 1
    assert ("a race" in fault()) == non_blocking


def test_an_event_does_not_cover_later_work(cupy, fault):
    first, second = cupy.cuda.Stream(), cupy.cuda.Stream()
    with first:
        second.wait_event(first.record())
        x = cupy.ones(3)
    with second:
        x + 1
    assert "a race" in fault()


def test_a_full_card_refuses_an_allocation(cupy, software_card):
    with software_card.with_memory(2**20), pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(2**30, "uint8")


def test_launches_waits_and_instructions_are_counted(cupy, launch, software_card):
    x = cupy.zeros(64, "float32")
    with software_card.counting() as counts:
        launch("powers", x, np.int32(3))
        product = x.reshape(8, 8) @ x.reshape(8, 8)
        assert product.get()[0, 0] == 8 * 5**2
        cupy.cuda.Device().synchronize()  # There is nothing left to wait for.

    assert (counts.launches, counts.products, counts.downloads, counts.waits) == (2, 1, 1, 1)
    assert (counts.instructions["fma.f32"], counts.instructions["bar"]) == (3 * 64, 64)
