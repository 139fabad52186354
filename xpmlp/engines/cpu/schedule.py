"""Sharing the rows of each stage among threads, and cutting each share into blocks."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from xpmlp.compiler.graph import LEAVES, Extent, Node, count
from xpmlp.compiler.plan import Stage
from xpmlp.engines.cpu.target import Target

# Costs are in vector multiply-adds, of which a core does four to eight a nanosecond.
WORTH_A_THREAD = 12_000
WORTH_SHARING_A_STEP = 50_000
SLOW = dict.fromkeys(("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "pow"), 15)
SLOW |= {"divide": 6, "sqrt": 10, "transpose": 12, "take": 6, "store": 3}

TILE_ROWS = 24  # Every register tile's height divides it.
BLOCK_BYTES = 24 * 2**10
CACHE_BYTES = 2**19


@dataclass(frozen=True)
class Piece:
    """Rows of a stage for one thread."""

    stage: Stage
    start: int
    stop: int
    block: int
    chunk: int = 0


@dataclass(frozen=True)
class Scheduler:
    target: Target
    batch_size: int
    n_chunks: int

    @property
    def chunk_rows(self) -> int:
        return -(-self.batch_size // max(self.n_chunks, 1))

    def count(self, extent: Extent) -> int:
        return count(extent, self.batch_size)

    def cost(self, stage: Stage) -> int:
        return sum(self._cost(node) for kernel in stage.kernels for node in kernel)

    def shares(self, stages: tuple[Stage, ...], n_threads: int) -> list[list[Piece]]:
        """Large stages are split evenly. Each small one goes to whoever has least to do."""
        costs = {stage: self.cost(stage) for stage in stages}
        n_shares = max(min(n_threads, sum(costs.values()) // WORTH_A_THREAD), 1)
        shares: list[list[Piece]] = [[] for _ in range(n_shares)]
        loads = [0.0] * n_shares
        for stage in sorted(stages, key=lambda stage: -costs[stage]):
            rows = self.count(stage.rows)
            parts = self._split(stage, max(min(n_shares, 4 * costs[stage] // WORTH_A_THREAD), 1))
            idlest = sorted(sorted(range(n_shares), key=loads.__getitem__)[: len(parts)])
            for share, pieces in zip(idlest, parts, strict=True):
                shares[share] += pieces
                loads[share] += costs[stage] * (pieces[-1].stop - pieces[0].start) / rows
        return [share for share in shares if share]

    def _split(self, stage: Stage, n_parts: int) -> list[list[Piece]]:
        rows = self.count(stage.rows)
        if any(node.partial for kernel in stage.kernels for node in kernel):
            # A chunk's sums depend on its blocks, so neither may depend on the threads.
            size, block = self.chunk_rows, self._block(stage, self.chunk_rows)
            starts = enumerate(range(0, rows, size))
            chunks = [Piece(stage, i, min(i + size, rows), block, chunk) for chunk, i in starts]
            return [chunks[start:stop] for start, stop in _evenly(len(chunks), n_parts, 1)]
        grain = 4 if rows >= 4 * n_parts else 1
        parts = _evenly(rows, n_parts, grain)
        return [[Piece(stage, i, j, self._block(stage, j - i))] for i, j in parts]

    def _block(self, stage: Stage, rows: int) -> int:
        """Few enough rows to stay in the L1 cache, unless what they are multiplied by is large."""
        nodes = [node for kernel in stage.kernels for node in kernel]
        whole = {node.args[i] for node in nodes for i in node.whole if node.args[i].op != "data"}
        reread = sum(self.count(node.rows) * _row_bytes(node) for node in whole)
        reread += sum(self.count(node.rows) * _row_bytes(node) for node in nodes if node.partial)
        widest = max(_row_bytes(node) for node in nodes if not node.partial)
        if reread > CACHE_BYTES:
            most = min(max(CACHE_BYTES // widest, TILE_ROWS), 8 * TILE_ROWS)
        else:
            most = min(max(BLOCK_BYTES // widest, 2 * TILE_ROWS), 10 * TILE_ROWS)
        n_blocks = -(-rows // most)
        return min(-(-rows // (n_blocks * TILE_ROWS)) * TILE_ROWS, rows)

    def _cost(self, node: Node) -> int:
        lanes = self.target.lanes(node.dtype if node.dtype != "bool" else "float32")
        source = node.args[0]
        if node.op in ("outer", "dot"):
            depth = self.count(source.rows if node.attr.flipped else source.cols)
            along, across = (node.cols, depth) if node.op == "outer" else (depth, node.cols)
            return self.count(node.rows) * across * -(-along // lanes)
        walked = node if source.op in LEAVES or node.itemwise else source
        rows, cols = self.count(walked.rows), walked.cols
        vectors = -(-rows // lanes) if cols == 1 and node.op != "fold" else rows * -(-cols // lanes)
        return vectors * SLOW.get(node.op, 1) * (self.n_chunks if node.op == "combine" else 1)


def _row_bytes(node: Node) -> int:
    return int(node.cols * np.dtype(node.dtype).itemsize)


def _evenly(total: int, n_parts: int, grain: int) -> list[tuple[int, int]]:
    edges = sorted({total, *(round(total * i / n_parts / grain) * grain for i in range(n_parts))})
    edges = [edge for edge in edges if edge <= total]
    return list(pairwise(edges))
