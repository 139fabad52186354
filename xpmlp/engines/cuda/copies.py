"""Many copies in one launch, which can look for NaN and infinity on the way."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import Backend
from xpmlp.engines.cuda.queue import Queue, Upload, Work

THREADS, BYTES_A_BLOCK, BLOCKS_WANTED = 128, 2**13, 2**12
SOURCE = """
typedef long long i64;

struct Copy {
    char* to;          // Null, to only look.
    i64 from;          // An address; or 0, for zeros; or the complement of an offset in the upload.
    i64 bytes, width;  // The width is 4 or 8 for floats that should be finite, and otherwise 0.
    int* flag;         // Set if they are not.
};

extern "C" __global__ void copy_all(const Copy* copies, const char* uploaded) {
    const Copy copy = copies[blockIdx.x];
    const char* const from = copy.from < 0 ? uploaded + ~copy.from : (const char*)copy.from;
    const i64 first = blockIdx.y * blockDim.x + threadIdx.x, stride = gridDim.y * blockDim.x;
    if ((i64(copy.to) | i64(from) | copy.bytes) & 3) {
        for (i64 i = first; i < copy.bytes; i += stride) copy.to[i] = from ? from[i] : 0;
        return;
    }
    const unsigned exponent = copy.width == 8 ? 0x7ff00000 : 0x7f800000;
    for (i64 top = first; top < copy.bytes / 4; top += 4 * stride) {
        unsigned words[4] = {};  // Any write may alias any load, so the loads go first.
#pragma unroll
        for (int k = 0; k < 4; ++k)
            if (const i64 i = top + k * stride; from && i < copy.bytes / 4)
                words[k] = ((const unsigned*)from)[i];
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            const i64 i = top + k * stride;
            if (copy.to && i < copy.bytes / 4) ((unsigned*)copy.to)[i] = words[k];
            const bool has_exponent = copy.width == 4 || (copy.width == 8 && i % 2);
            if (has_exponent && (words[k] & exponent) == exponent) *copy.flag = 1;
        }
    }
}
"""

Copy = tuple[int, int | bytes, int, int, object]
"""Where to; an address, 0 for zeros, or the bytes themselves; how many; the `width_to_check`; and
whatever owns the memory."""


class Copies(Work):
    """Copies, none of which reads what another writes. The reply is 0 if the floats are finite."""

    def __init__(self, kind: "Copier", copies: Iterable[Copy], owner: object = None) -> None:
        self.kind, self.copies, self._owner = kind, [*copies], owner
        self.reply_bytes = 8 * any(copy[3] for copy in self.copies)

    def are_finite(self, queue: Queue) -> bool:
        return not (self.reply_bytes and queue.reply_to(self)[0])


class Copier:
    """The kernel that makes copies on the current card."""

    def __init__(self, xp: Any) -> None:
        module = xp.RawModule(code=SOURCE, options=("--std=c++17",))
        self._kernel = module.get_function("copy_all")

    def table(self, works: list[Copies], upload: Upload) -> list[int]:
        table: list[int] = []
        for work in works:
            flag = work.replies.address + work.reply_offset if work.replies else 0
            for to, source, size, width, _ in work.copies:
                address = ~upload.add(source) if isinstance(source, bytes) else source
                table += to, address, size, width, flag
        return table

    def launch(self, works: list[Copies], uploaded: Any, table: int) -> None:
        sizes = [copy[2] for work in works for copy in work.copies]
        # A block that finds nothing to do costs little, but a few large copies need many.
        across = min(max(sizes) // BYTES_A_BLOCK, max(BLOCKS_WANTED // len(sizes), 32)) + 1
        addresses = np.uint64(uploaded.ptr + table), np.uint64(uploaded.ptr)
        self._kernel((len(sizes), across), (THREADS,), addresses)


@cache
def copier(backend: Backend) -> Copier:
    with backend.active():
        return Copier(backend.xp)


def width_to_check(dtype: np.dtype[Any]) -> int:
    return dtype.itemsize if dtype.kind == "f" else 0


def are_surely_finite(arrays: Arrays, backend: Backend) -> bool:
    """A proof in one launch that arrays on a card are finite, if they are laid out as usual."""
    floats = [x for x in arrays.values() if x.dtype.kind not in "biu"]
    if not all(is_plain(x, backend) and x.dtype.char in "fd" for x in floats):
        return False
    looks = [(0, x.data.ptr, x.nbytes, x.itemsize, x) for x in floats]
    work, queue = Copies(copier(backend), looks), Queue(backend)
    queue.lanes.append([work])
    return work.are_finite(queue)


def is_plain(x: Array, backend: Backend) -> bool:
    """Whether `x` is an aligned array in C order on this card."""
    if type(x) is not backend.xp.ndarray or x.data.device_id != backend.device.id:
        return False
    return bool(x.flags.c_contiguous and x.data.ptr % x.itemsize == 0)
