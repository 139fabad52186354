"""Spreading one product or fold over the threads of a block."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

THREADS = 256
"""In every block. Each thread may then have 128 registers, with two blocks on a multiprocessor."""
WARP = 32
TILE_BYTES = 64  # Of totals in each thread. More would spill, and outgrow the exchange.

FRAGMENT = 16  # The rows, and the columns, that one instruction of a tensor core gives.
MOST_IN_A_PANEL = 64
PANEL_BYTES = 128  # Along k.


class Operand(NamedTuple):
    """The axis (i, j or k) along which an operand's numbers lie, and how many one load takes."""

    along: str
    run: int = 1


class Problem(NamedTuple):
    """A block's part of a product: m by n results, each of `depth` terms of `size` bytes."""

    m: int
    n: int
    depth: int
    size: int
    a: Operand
    b: Operand
    lanes: str
    """The axis that neighbouring threads should lie along, so that their loads merge."""
    merged: int = WARP
    """How many neighbouring numbers a warp should load at once, at the least."""


class Axis(NamedTuple):
    """One axis of a product's tiling, as the type of that name in `contract.cuh` has it."""

    threads: int
    stride: int
    tile: int
    run: int

    def __str__(self) -> str:
        return f"Axis<{self.threads}, {self.stride}, {self.tile}, {self.run}>"


class Tiling(NamedTuple):
    i: Axis
    j: Axis
    k: Axis

    @property
    def exchanged(self) -> int:
        """The room it needs in shared memory, in numbers, with the gaps that `spread` leaves."""
        return (THREADS + THREADS // WARP) * self.i.tile * self.j.tile * (self.k.threads > 1)

    def run_of(self, operand: Operand) -> int:
        """How many of an operand's numbers it loads at once."""
        return min(operand.run, int(getattr(self, operand.along).run))


class Panels(NamedTuple):
    """How much of a product is in shared memory at once, for tensor cores to read."""

    rows: int
    cols: int
    depth: int
    exchanged_bytes: int


@cache
def choose_tiling(problem: Problem) -> Tiling:
    """The tiling with the fewest instructions a thread."""
    return min(_tilings(problem), key=lambda tiling: _cost(tiling, problem))


def _tilings(problem: Problem) -> Iterator[Tiling]:
    longest = dict.fromkeys("ijk", 1) | dict(sorted([problem.a, problem.b]))
    powers = [2**p for p in range(THREADS.bit_length())]
    for along_i, along_j in product(powers, powers):
        if along_i * along_j > THREADS:
            continue
        counts = {"i": along_i, "j": along_j, "k": THREADS // (along_i * along_j)}
        strides, stride = {}, 1
        for axis in dict.fromkeys([problem.lanes, "j", "i", "k"]):
            strides[axis], stride = stride, stride * counts[axis]
        for tiles in product((1, 2, 4, 8), (1, 2, 3, 4), sorted({1, longest["k"]})):
            if tiles[0] * tiles[1] * problem.size <= TILE_BYTES:
                yield Tiling._make(
                    Axis(counts[x], strides[x], tile, 1 if tile % longest[x] else longest[x])
                    for x, tile in zip("ijk", tiles, strict=True)
                )


def _cost(tiling: Tiling, problem: Problem) -> float:
    (i, j, k), (m, n, depth, _, a, b, lanes, merged) = tiling, problem
    passes = -(-m // (i.threads * i.tile)) * -(-n // (j.threads * j.tile))
    # A multiprocessor issues four multiply-adds in the time of one load, and a run of four loads
    # in the time of two.
    loads = i.tile / tiling.run_of(a) ** 0.5 + j.tile / tiling.run_of(b) ** 0.5
    terms = -(-depth // (k.threads * k.tile)) * k.tile * (loads + i.tile * j.tile / 4)
    merging = 8 + 2 * i.tile * j.tile + k.threads / 4 if k.threads > 1 else 0
    along = getattr(tiling, lanes)
    scattered = min(merged, {"i": m, "j": n, "k": depth}[lanes]) / (along.threads * along.run)
    return float(passes * (terms * max(scattered, 1) ** 0.5 + merging))


def choose_panels(problem: Problem, precision: str) -> Panels:
    """The sizes in bytes are those of `Panel` and of the results in `tensor_cores.cuh`."""

    def covering(size: int, most: int) -> int:
        return min(max(1 << (size - 1).bit_length(), FRAGMENT), most)

    def panel_bytes(width: int, operand: Operand) -> int:
        return width * depth * stored + 16 * (width if operand.along == "k" else depth)

    stored = 2 if precision == "bfloat16" else 4
    rows, cols = covering(problem.m, MOST_IN_A_PANEL), covering(problem.n, MOST_IN_A_PANEL)
    depth = covering(problem.depth, PANEL_BYTES // stored)
    operands = panel_bytes(rows, problem.a) + panel_bytes(cols, problem.b)
    return Panels(rows, cols, depth, max(operands, rows * (cols + 8) * problem.size))
