"""Cutting each stage into the work of thread blocks, so that its locals fit in shared memory."""

from collections.abc import Callable
from dataclasses import dataclass

from xpmlp.compiler.graph import Node, count
from xpmlp.compiler.plan import Plan, Stage
from xpmlp.compiler.storage import pack_locals, round_up
from xpmlp.engines.cuda.methods import FEWEST_ROWS, itemsize
from xpmlp.engines.cuda.tiling import THREADS, WARP, tiling_of
from xpmlp.forks import cached_property

BLOCKS_WANTED = 128  # About one for each multiprocessor of a large card.
MOST_ROWS = 64
CELLS_A_BLOCK = 8 * THREADS
MOST_SHARED_BYTES = 100 * 2**10  # Two blocks then fit on a multiprocessor of a recent card.
ONE_BLOCK_WORK = 2**19
"""Multiply-adds that one thread block does in the time of the launches that it saves."""

ALIGNMENT = 16  # Of everything in shared memory.
CONTRACTIONS = "fused", "fold", "combine"


@dataclass(frozen=True)
class Cut:
    """Each thread block takes `share` rows of a stage, `block` rows at a time."""

    share: int
    block: int
    n_blocks: int
    offsets: dict[Node, int]
    """The offsets of locals in shared memory. Any others are too large, and live in the arena."""
    exchange: int
    shared_bytes: int


@dataclass(frozen=True)
class Partition:
    plan: Plan
    batch_size: int
    shared_limit: int
    resident: bool
    """One thread block takes all of every step, and many steps in one launch."""

    @cached_property
    def private(self) -> dict[Stage, Stage]:
        """Scalars that each thread block computes for itself, to save a launch."""
        movable = {} if self.resident else self.plan.movable()
        return {stage: user for stage, user in movable.items() if _only_scalars(stage)}

    @cached_property
    def phases(self) -> list[list[Stage]]:
        phases = ([s for s in phase if s not in self.private] for phase in self.plan.phases)
        return [stages for stages in phases if stages]

    @cached_property
    def private_offsets(self) -> dict[Node, int]:
        """The offsets of the private stages' results, which come first in shared memory."""
        written = self.plan.shared | self.plan.local
        nodes = [node for stage in self.private for node in stage.nodes if node in written]
        return {node: 8 * i for i, node in enumerate(nodes)}

    @cached_property
    def cuts(self) -> dict[Stage, Cut]:
        stages = (stage for phase in self.phases for stage in phase)
        return {stage: self._cut(stage) for stage in stages if not is_library(stage)}

    def _cut(self, stage: Stage) -> Cut:
        rows = count(stage.rows, self.batch_size)
        if share := stage.chunk_rows(self.batch_size):
            return self._fit(stage, rows, share, min(share, MOST_ROWS))
        if self.resident:
            return self._fit(stage, rows, rows, rows)
        if any(node.op == "fused" for node in stage.nodes):
            # Every block reads all of the other operand, so it should not have too few rows.
            narrow = max(node.cols for node in stage.nodes) <= 8
            block = max(rows // BLOCKS_WANTED, FEWEST_ROWS)
            block = min(1 << (block.bit_length() - 1), 4 * MOST_ROWS if narrow else MOST_ROWS)
        elif any(node.op in ("combine", "segment_sum") for node in stage.nodes):
            block = -(-rows // BLOCKS_WANTED)
        else:
            block = CELLS_A_BLOCK // max(x.cols for node in stage.nodes for x in (node, *node.args))
            if any(node.op == "ranked" for node in stage.nodes):
                block = max(block, THREADS // WARP)
        return self._fit(stage, rows, None, min(max(block, 1), rows))

    def _fit(self, stage: Stage, rows: int, share: int | None, block: int) -> Cut:
        """Halve the block until it fits. Without a `share`, a thread block takes one block."""
        start = round_up(8 * len(self.private_offsets), ALIGNMENT)
        limit = min(self.shared_limit, MOST_SHARED_BYTES)
        block = min(block, 2**30 // max(node.cols for node in stage.nodes))  # Cells are `int`s.
        halved = [-(-block // 2**i) for i in range(block.bit_length() + 1)]
        for block, in_shared in [*((size, True) for size in halved), (1, False)]:
            offsets, _, size = pack_locals(stage, self.plan, _sizer(block), alias=False)
            offsets = {node: start + offset for node, offset in offsets.items() if in_shared}
            exchange = start + size * in_shared
            if (total := exchange + max(self._exchanged(n, block) for n in stage.nodes)) <= limit:
                break
        share = share or block
        return Cut(share, block, -(-rows // share), offsets, exchange, total)

    def _exchanged(self, node: Node, block: int) -> int:
        """The bytes of shared memory through which a node's threads tell each other their parts."""
        if node.op in CONTRACTIONS:
            return tiling_of(node, block, self.batch_size).exchanged * itemsize(node.dtype)
        return 4 * THREADS // WARP if node.op == "segment_sum" else 0


def is_library(stage: Stage) -> bool:
    return stage.kernels[0][0].op == "library"


def is_small(nodes: list[Node], batch_size: int) -> bool:
    """Whether a step is worth keeping within one thread block."""

    def work(node: Node) -> int:
        cells = count(node.rows, batch_size) * int(node.cols)
        if node.op == "fused":
            b = node.args[1]
            return cells * count(b.cols if node.attr.b_flipped else b.rows, batch_size)
        return cells if node.args else 0

    plain = not any(node.op in ("library", "sparse") or node.chunks for node in nodes)
    return plain and sum(map(work, nodes)) <= ONE_BLOCK_WORK


def shared_stride(node: Node) -> int:
    """Rows an odd number of words apart fall in different banks."""
    return int(node.cols | 1)


def _sizer(block: int) -> Callable[[Node], int]:
    return lambda node: round_up(block * shared_stride(node) * itemsize(node.dtype), ALIGNMENT)


def _only_scalars(stage: Stage) -> bool:
    return all(node.itemwise and node.shape == (1, 1) for node in stage.nodes)
