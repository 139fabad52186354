"""Spreading one product over the threads of a block."""

from functools import cache
from itertools import product
from typing import NamedTuple

from xpmlp.compiler.graph import Node, count
from xpmlp.compiler.operands import FEW_USES
from xpmlp.engines.cuda.methods import itemsize

THREADS = 512
WARP = 32
TILE_BYTES = 64  # Of totals in each thread. More would spill, and outgrow the exchange.


class Axis(NamedTuple):
    """One axis of a product's tiling, as the CUDA prelude's type of that name has it."""

    threads: int
    stride: int
    tile: int = 1

    def __str__(self) -> str:
        return f"Axis<{self.threads}, {self.stride}, {self.tile}>"


class Tiling(NamedTuple):
    i: Axis
    j: Axis
    k: Axis

    @property
    def exchanged(self) -> int:
        """The room it needs in shared memory, in numbers, with the gaps that `spread` leaves."""
        return (THREADS + THREADS // WARP) * self.i.tile * self.j.tile * (self.k.threads > 1)


@cache
def choose_tiling(m: int, n: int, depth: int, size: int, contiguous: str) -> Tiling:
    """The tiling with the fewest instructions a thread, for numbers of `size` bytes.

    Neighbouring threads lie along the `contiguous` axis (i, j or k), so that their loads merge.
    """
    extents, powers = {"i": m, "j": n, "k": depth}, [2**p for p in range(THREADS.bit_length())]

    def cost(tiling: Tiling) -> float:
        i, j, k = tiling
        passes = -(-m // (i.threads * i.tile)) * -(-n // (j.threads * j.tile))
        # A multiprocessor issues four multiply-adds in the time of one load.
        each = i.tile + j.tile + i.tile * j.tile / 4
        merging = 8 + 2 * i.tile * j.tile + k.threads / 4 if k.threads > 1 else 0
        scattered = min(WARP, extents[contiguous]) / getattr(tiling, contiguous).threads
        return float(passes * (-(-depth // k.threads) * each * max(scattered, 1) ** 0.5 + merging))

    options = []
    for along_i, along_j, rows, cols in product(powers, powers, (1, 2, 4, 8), (1, 2, 3, 4)):
        if along_i * along_j <= THREADS and rows * cols * size <= TILE_BYTES:
            counts = {"i": along_i, "j": along_j, "k": THREADS // (along_i * along_j)}
            strides, stride = {}, 1
            for axis in dict.fromkeys([contiguous, "j", "i", "k"]):
                strides[axis], stride = stride, stride * counts[axis]
            tiles = {"i": rows, "j": cols, "k": 1}
            options.append(Tiling(*(Axis(counts[x], strides[x], tiles[x]) for x in "ijk")))
    return min(options, key=cost)


def tiling_of(node: Node, block: int, batch_size: int) -> Tiling:
    """For a "fused", "fold" or "combine" node, in a stage that takes `block` rows at a time."""
    source, size = node.args[0], itemsize(node.dtype)
    if node.op == "combine":
        return choose_tiling(1, block * node.cols, source.chunks, size, "j")
    if node.op == "fold":
        depth = block if node.chunks else count(source.rows, batch_size)
        return choose_tiling(1, node.cols, depth, size, "j" if node.cols > 1 else "k")
    a_flipped, b_flipped = node.attr[:2]
    b = node.args[1]
    m, depth = block, count(b.cols if b_flipped else b.rows, batch_size)
    if node.chunks:
        m, depth = count(node.rows, batch_size), block
    if node.cols <= FEW_USES:  # Then a is the larger operand.
        return choose_tiling(m, node.cols, depth, size, "i" if a_flipped else "k")
    return choose_tiling(m, node.cols, depth, size, "k" if b_flipped else "j")
