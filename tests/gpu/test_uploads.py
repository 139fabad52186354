"""Host data reaches a card in C order, with no second copy of it on either side."""

import numpy as np
import pytest

from tests.helpers import CUDA, assert_same_bits, peak_bytes
from xpmlp import MLP, backend
from xpmlp.backend import UPLOAD_BYTES

LAYOUTS = {
    "by rows": lambda x: x,
    "by columns": np.asfortranarray,
    "strided": lambda x: x[::-1, ::2],
    "one row": lambda x: x.reshape(1, -1)[:, ::2],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}


def matrix(size, cols=500):
    return np.random.default_rng(0).random((size // (4 * cols), cols), np.float32)


@pytest.mark.parametrize("dtype", [None, "float64", "int32"])
@pytest.mark.parametrize("limit", [1000, UPLOAD_BYTES], ids=["in pieces", "whole"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_arrives_unchanged_in_c_order(layout, limit, dtype, gpu, monkeypatch):
    monkeypatch.setattr(backend, "UPLOAD_BYTES", limit)
    x = LAYOUTS[layout](100 * matrix(10_000, cols=37))
    there = gpu.asarray(x, dtype)
    assert there.flags.c_contiguous
    assert_same_bits([there], [x.astype(dtype or "float32")])


@pytest.mark.parametrize("dtype", [None, "float64"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_large_array_is_neither_pinned_nor_copied_whole(layout, dtype, gpu, software_card, cupy):
    x = LAYOUTS[layout](matrix(8 * UPLOAD_BYTES))
    assert peak_bytes(lambda: gpu.asarray(x, dtype)) < 2.5 * UPLOAD_BYTES
    cupy.get_default_pinned_memory_pool().free_all_blocks()
    with software_card.counting() as counts, cupy.cuda.using_allocator(None):
        there = gpu.asarray(x, dtype)
    assert (counts.pinned_bytes, counts.allocated_bytes, counts.waits) == (0, there.nbytes, 0)


def test_a_large_pinned_array_may_be_changed_once_it_is_uploaded(gpu, cupy):
    size = 2 * UPLOAD_BYTES
    gpu.asarray(np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size))
    assert cupy.cuda.get_current_stream().done


def test_a_data_frame_trains_on_a_card_with_room_for_it_only_once(cupy):
    x = matrix(2 * UPLOAD_BYTES)
    frame, pool = pytest.importorskip("pandas").DataFrame(x), cupy.cuda.MemoryPool()
    assert not np.asarray(frame).flags.c_contiguous
    pool.set_limit(int(1.5 * x.nbytes))
    nets = MLP([500, 1], seed=0, **CUDA), MLP([500, 1], seed=0, **CUDA)
    with cupy.cuda.using_allocator(pool.malloc):
        nets[0].fit(frame, x[:, 0], epochs=1, batch_size=256)
    nets[1].fit(x, x[:, 0], epochs=1, batch_size=256)
    assert_same_bits(nets[0].weights, nets[1].weights)
