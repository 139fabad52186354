"""Sharing the rows of each stage among threads, and cutting each share into blocks."""

from dataclasses import dataclass
from itertools import pairwise

from xpmlp.compiler.graph import Extent, Node, count, reduces_batch
from xpmlp.compiler.plan import Plan, Stage
from xpmlp.compiler.storage import round_up
from xpmlp.engines.cpu.costs import WORTH_A_THREAD, row_bytes, work
from xpmlp.engines.cpu.indexed import IDS_AT_ONCE
from xpmlp.engines.cpu.target import Target
from xpmlp.forks import cached_property

WORTH_SHARING_A_STEP = 50_000

TILE_ROWS = 24  # Every register tile's height divides it.
CACHE_BYTES, NEAREST_BYTES = 2**19, 2**14
FEW_ROWS = 16


@dataclass(frozen=True)
class Piece:
    """Rows of a stage for one thread."""

    stage: Stage
    start: int
    stop: int
    block: int
    chunk: int = 0


@dataclass(frozen=True)
class Partition:
    plan: Plan
    target: Target
    batch_size: int
    n_threads: int

    @cached_property
    def costs(self) -> dict[Stage, int]:
        stages = (stage for phase in self.plan.phases for stage in phase)
        return {s: sum(work(n, self.batch_size, self.target) for n in s.nodes) for s in stages}

    @cached_property
    def private(self) -> dict[Stage, Stage]:
        """Small transposes of the state, with the one stage that needs each.

        Each thread makes its own, which is quicker than fetching one from another core's cache.
        """

        def is_small_transpose(node: Node) -> bool:
            return node.op == "transpose" and self.count(node.rows) * row_bytes(node) <= CACHE_BYTES

        movable = self.plan.movable().items()
        return {s: user for s, user in movable if all(map(is_small_transpose, s.nodes))}

    @cached_property
    def phases(self) -> list[list[list[Piece]]]:
        """For each phase, the pieces of each share."""
        phases = ([s for s in phase if s not in self.private] for phase in self.plan.phases)
        return [self._shares(stages) for stages in phases if stages]

    @cached_property
    def blocks(self) -> dict[Stage, int]:
        """The largest block of each stage."""
        pieces = (piece for shares in self.phases for share in shares for piece in share)
        return {piece.stage: piece.block for piece in sorted(pieces, key=lambda p: p.block)}

    def count(self, extent: Extent) -> int:
        return count(extent, self.batch_size)

    def _shares(self, stages: list[Stage]) -> list[list[Piece]]:
        """Large stages are split evenly. Each small one goes to whoever has least to do."""
        costs = self.costs
        most = self.n_threads if sum(costs.values()) >= WORTH_SHARING_A_STEP else 1
        n_shares = max(min(most, sum(costs[stage] for stage in stages) // WORTH_A_THREAD), 1)
        shares: list[list[Piece]] = [[] for _ in range(n_shares)]
        loads = [0.0] * n_shares
        for stage in sorted(stages, key=lambda stage: -costs[stage]):
            rows = self.count(stage.rows)
            first = [self._whole(s) for s, user in self.private.items() if user is stage]
            parts = self._split(stage, max(min(n_shares, 4 * costs[stage] // WORTH_A_THREAD), 1))
            idlest = sorted(sorted(range(n_shares), key=loads.__getitem__)[: len(parts)])
            for share, pieces in zip(idlest, parts, strict=True):
                shares[share] += first + pieces
                loads[share] += costs[stage] * (pieces[-1].stop - pieces[0].start) / rows
        return [share for share in shares if share]

    def _whole(self, stage: Stage) -> Piece:
        return Piece(stage, 0, self.count(stage.rows), self.count(stage.rows))

    def _split(self, stage: Stage, n_parts: int) -> list[list[Piece]]:
        rows, grain = self.count(stage.rows), self._grain(stage)
        if size := stage.chunk_rows(self.batch_size):
            # A chunk's sums depend on its blocks, so neither may depend on the threads.
            block = round_up(self._block(stage, size), grain)
            starts = enumerate(range(0, rows, size))
            chunks = [Piece(stage, i, min(i + size, rows), block, chunk) for chunk, i in starts]
            return [chunks[start:stop] for start, stop in _evenly(len(chunks), n_parts, 1)]
        parts = _evenly(rows, n_parts, max(grain, 4 if rows >= 4 * n_parts else 1))
        return [[Piece(stage, i, j, round_up(self._block(stage, j - i), grain))] for i, j in parts]

    def _grain(self, stage: Stage) -> int:
        """What the first row of each block must be a multiple of, so that no pair is parted."""
        if any(node.op == "pairs" and node.across for node in stage.nodes):
            return self.target.lanes("float32")  # Each row becomes a lane of a vector.
        return 2 if any(x.dtype == "bfloat16" for n in stage.nodes for x in (n, *n.args)) else 1

    def _block(self, stage: Stage, rows: int) -> int:
        """Few enough rows to stay in the L2 cache, and more if what each rereads does not."""
        whole = {node.args[i] for node in stage.nodes for i in node.whole}
        data = {node for node in whole if node.op == "data"}
        results = {node for node in stage.nodes if node.across}
        reread = sum(self.count(node.rows) * row_bytes(node) for node in whole - data | results)
        widest = max(map(row_bytes, {*stage.nodes, *data} - results), default=1)
        if sums := [node for node in stage.nodes if node.op == "segment_sum"]:
            return min(max(map(self._rows_worth_a_search, sums)), rows)
        if self.batch_size <= FEW_ROWS and any(_is_whole_gradient(n) for n in stage.nodes):
            # There is little to reread, so a gradient can wait for its update in the L1 cache.
            return min(max(NEAREST_BYTES // widest // 6, 1) * 6, rows)
        room = CACHE_BYTES * 2 if reread > CACHE_BYTES else CACHE_BYTES // 2
        most = min(max(room // widest, TILE_ROWS // 2), 11 * TILE_ROWS)
        n_blocks, grain = -(-rows // most), min(most, TILE_ROWS)
        return min(-(-rows // (n_blocks * grain)) * grain, rows)

    def _rows_worth_a_search(self, node: Node) -> int:
        """Each block of a segment sum searches all the ids, which must cost less than its rows."""
        ids = node.args[1]
        searched = self.count(ids.rows) * (1 if ids.cols == 1 else round_up(ids.cols, IDS_AT_ONCE))
        return round_up(
            max(2 * searched // node.cols, NEAREST_BYTES // row_bytes(node), 1), TILE_ROWS
        )


def _is_whole_gradient(node: Node) -> bool:
    return node.op == "outer" and reduces_batch(node) and not node.across


def _evenly(total: int, n_parts: int, grain: int) -> list[tuple[int, int]]:
    edges = {min(round(total * i / n_parts / grain) * grain, total) for i in range(n_parts)}
    return list(pairwise(sorted({*edges, total})))
