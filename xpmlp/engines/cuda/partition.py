"""Cutting each stage into the work of thread blocks, so that its locals fit in shared memory."""

from dataclasses import dataclass, replace
from functools import partial

from xpmlp.compiler.graph import Node, count
from xpmlp.compiler.plan import Kernel, Plan, Stage
from xpmlp.compiler.storage import pack_locals, round_up
from xpmlp.engines.cuda.methods import BLOCKS_WANTED, FEWEST_COLUMNS, FEWEST_ROWS, is_split
from xpmlp.engines.cuda.schemes import ALIGNMENT as ALIGNMENT
from xpmlp.engines.cuda.schemes import CONTRACTIONS, Scheme, scheme_of, shared_size
from xpmlp.engines.cuda.tiling import THREADS, WARP
from xpmlp.forks import cached_property

MOST_ROWS = 64
SPLIT_ROWS = 8  # More would read the weights less often, but repeat more of what comes before.
CELLS_A_BLOCK = 16 * THREADS
MOST_SHARED_BYTES = 113 * 2**10  # Two blocks then fit on a multiprocessor of sm_90.
ONE_BLOCK_WORK = 2**19
"""Multiply-adds that one thread block does in the time of the launches that it saves."""

EXCHANGE_ALIGNMENT = 32  # As tensor cores need.
MASK_BYTES = 4 * THREADS // WARP
"""For `each_chosen`, in the prelude."""


@dataclass(frozen=True)
class Cut:
    """Each thread block takes `share` rows of a stage, `block` rows at a time.

    If the stage has split products, `parts` thread blocks take the same rows and share out those
    products' columns. Each computes the `repeated` nodes for itself, and the first does the rest.
    """

    kernels: tuple[Kernel, ...]
    """The stage's, in the order that they run."""
    share: int
    block: int
    n_blocks: int
    offsets: dict[Node, int]
    """The offsets of locals in shared memory. Any others are too large, and live in the arena.

    A repeated node is here even if a later phase reads it, from a copy in the arena.
    """
    schemes: dict[Node, Scheme]
    exchange: int
    shared_bytes: int
    parts: int = 1
    repeated: frozenset[Node] = frozenset()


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
        if any(map(is_split, stage.nodes)):
            block = SPLIT_ROWS
        elif any(node.op == "fused" for node in stage.nodes):
            # Every block reads all of the other operand, so it should not have too few rows.
            narrow = max(node.cols for node in stage.nodes) <= 8
            block = max(rows // BLOCKS_WANTED, FEWEST_ROWS)
            block = min(1 << (block.bit_length() - 1), 4 * MOST_ROWS if narrow else MOST_ROWS)
        elif any(node.op in ("combine", "segment_sum", "sparse") for node in stage.nodes):
            block = -(-rows // BLOCKS_WANTED)
        else:
            block = CELLS_A_BLOCK // max(x.cols for node in stage.nodes for x in (node, *node.args))
            if any(node.op == "ranked" for node in stage.nodes):
                block = max(block, THREADS // WARP)
        return self._fit(stage, rows, None, min(max(block, 1), rows))

    def _fit(self, stage: Stage, rows: int, share: int | None, block: int) -> Cut:
        """Halve the block until it fits. Without a `share`, a thread block takes one block."""
        limit = min(self.shared_limit, MOST_SHARED_BYTES)
        block = min(block, 2**30 // max(node.cols for node in stage.nodes))  # Cells are `int`s.
        stage = _with_chunks_early(stage)
        for size in (-(-block // 2**i) for i in range(block.bit_length() + 1)):
            cut = self._try(stage, rows, share or size, size, in_shared=True)
            if cut.shared_bytes <= limit:
                return cut
        return self._try(stage, rows, share or 1, 1, in_shared=False)

    def _try(self, stage: Stage, rows: int, share: int, block: int, *, in_shared: bool) -> Cut:
        units = -(-rows // share)
        parts = _parts(stage, units) if in_shared and not self.resident else 1
        repeated = _needed_for_splits(stage) if parts > 1 else frozenset()
        offsets, end = self._pack(stage, block, repeated, in_shared=in_shared)
        schemes = {
            node: scheme_of(node, block, parts, self.batch_size, resident=self.resident)
            for node in stage.nodes
            if node.op in CONTRACTIONS
        }
        exchange = round_up(end, EXCHANGE_ALIGNMENT)
        needs = (schemes[n].shared_bytes if n in schemes else _exchanged(n) for n in stage.nodes)
        memory = offsets, schemes, exchange, exchange + max(needs)
        return Cut(stage.kernels, share, block, units * parts, *memory, parts, repeated)

    def _pack(
        self, stage: Stage, block: int, repeated: frozenset[Node], *, in_shared: bool
    ) -> tuple[dict[Node, int], int]:
        """The offsets of the stage's values in shared memory, and where they end."""
        start = round_up(8 * len(self.private_offsets), ALIGNMENT)
        if not in_shared:
            return {}, start
        copied = self.plan.shared & repeated
        plan = replace(self.plan, shared=self.plan.shared - copied, local=self.plan.local | copied)
        offsets, _, size = pack_locals(stage, plan, partial(shared_size, rows=block), alias=False)
        return {node: start + offset for node, offset in offsets.items()}, start + size


def _with_chunks_early(stage: Stage) -> Stage:
    """Each reduction in chunks goes just after its last operand, which can then be overwritten."""
    place = {node: i for i, kernel in enumerate(stage.kernels) for node in kernel}

    def turn(kernel: Kernel) -> float:
        node = kernel[0]
        return max(place.get(arg, -1) for arg in node.args) + 0.5 if node.chunks else place[node]

    return Stage(stage.rows, tuple(sorted(stage.kernels, key=turn)))


def _parts(stage: Stage, units: int) -> int:
    """How many thread blocks share the columns of each of the `units` sets of rows."""
    most = max((node.cols // FEWEST_COLUMNS for node in stage.nodes if is_split(node)), default=1)
    return int(min(-(-BLOCKS_WANTED // units), most))


def _needed_for_splits(stage: Stage) -> frozenset[Node]:
    """The nodes of the kernels that the stage's split products depend on."""
    wanted = {arg for node in stage.nodes if is_split(node) for arg in node.args}
    found: set[Node] = set()
    for kernel in reversed(stage.kernels):
        if wanted.intersection(kernel):
            found.update(kernel)
            wanted.update(arg for node in kernel for arg in node.args)
    return frozenset(found)


def _exchanged(node: Node) -> int:
    """The bytes of shared memory through which threads tell each other which rows to add."""
    if node.op == "sparse" and node.attr:
        return MASK_BYTES + 8 * THREADS
    return MASK_BYTES if node.op == "segment_sum" else 0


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


def _only_scalars(stage: Stage) -> bool:
    return all(node.itemwise and node.shape == (1, 1) for node in stage.nodes)
