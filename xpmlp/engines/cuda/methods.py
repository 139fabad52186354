"""Choosing how to compute each product and batch reduction on a GPU."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpmlp.compiler.graph import BATCH, Graph, Node, count, in_chunks, reduces_batch
from xpmlp.compiler.operands import FEW_USES, InPlace, in_place
from xpmlp.compiler.precision import itemsize, may_be_rounded
from xpmlp.engines.cuda.tiling import FRAGMENT

BLOCKS_WANTED = 128  # About one for each multiprocessor of a large card.
MOST_CHUNKS = 256  # About two for each multiprocessor of a large card.
FEWEST_ROWS = 4
ONE_BLOCK_READS = 2**20
"""The bytes that one thread block can fetch in the time that a few more launches would take."""
SPLIT_BYTES = ONE_BLOCK_READS // 8
"""The same, in the time of one launch."""
FEWEST_COLUMNS = 16
"""In a block's part of a product that is split."""


class Method(NamedTuple):
    """The `attr` of a "fused" or "library" node, whose `args` begin with a and b.

    If a is read in place, it is a "data" leaf, and its indices and scale follow b.
    """

    a_flipped: bool
    b_flipped: bool
    in_place: InPlace | None = None
    tf32: bool = False
    tensor_cores: str | None = None
    """The precision of a "fused" product, if that is below its dtype's."""


@dataclass(frozen=True)
class ChooseMethods:
    """A rewriting rule. Its choices depend on sizes alone, so every card adds in the same order."""

    batch_size: int
    precision: str | None

    def __call__(self, graph: Graph, node: Node) -> Node:
        if node.op == "product":
            node = self._library(graph, node) if self.is_wide(node) else self._fused(graph, node)
        if node.op == "segment_sum":  # Every block reads all the ids, so it has a few large ones.
            return graph.node(
                node.op, node.args, node.shape, node.dtype, None, node.whole, node.rows
            )
        if node.op in ("fused", "fold") and (chunks := self._chunks(node)):
            local = tuple(i for i, arg in enumerate(node.args) if arg.rows is BATCH)
            return in_chunks(graph, node, local, chunks)
        return node

    def is_wide(self, node: Node) -> bool:
        """Narrow products are bound by launches and memory, which only fusing saves."""
        a = node.args[0]
        sizes = [node.rows, node.cols, a.rows if node.attr.a_flipped else a.cols]
        widths = [size for size in sizes if isinstance(size, int)]
        total = np.prod([count(size, self.batch_size) for size in sizes], dtype=float)
        reread = count(sizes[2], self.batch_size) * node.cols * itemsize(node.dtype)
        if min(widths, default=0) >= 128 and total >= (2**24 if self.precision else 2**26):
            return True
        return min(widths) > FEW_USES and sizes[2] is not BATCH and reread > ONE_BLOCK_READS

    def _library(self, graph: Graph, node: Node) -> Node:
        """cuBLASLt's product. With `across` set, it has a phase between its arguments and users."""
        tf32 = self.precision == "tf32" and may_be_rounded(node)
        method = Method(node.attr.a_flipped, node.attr.b_flipped, tf32=tf32)
        return graph.node("library", node.args, node.shape, node.dtype, method, (0, 1), across=1)

    def _fused(self, graph: Graph, node: Node) -> Node:
        (a, b), (a_flipped, b_flipped, _) = node.args, node.attr
        source, extra, how = in_place(graph, a, uses=node.cols)
        args = source, b, *extra
        own_rows = None if a_flipped else 2 if how else 0
        whole = tuple(i for i in range(len(args)) if i != own_rows)
        method = Method(a_flipped, b_flipped, how)
        fused = graph.node("fused", args, node.shape, node.dtype, method, whole)
        if (node.rows is BATCH or self._chunks(fused)) and self._suits_tensor_cores(node):
            method = method._replace(tensor_cores=self.precision)
        across = BATCH if self._is_worth_splitting(node) else None  # Its users then wait a phase.
        return graph.node("fused", args, node.shape, node.dtype, method, whole, across)

    def _suits_tensor_cores(self, product: Node) -> bool:
        """Whether a block's part of a product that goes by rows of the batch fills a fragment."""
        widths = product.args[1].shape if product.rows is BATCH else product.shape
        sizes = *(count(x, self.batch_size) for x in widths), self.batch_size // BLOCKS_WANTED
        return may_be_rounded(product) and min(sizes) >= FRAGMENT

    def _is_worth_splitting(self, product: Node) -> bool:
        """Whether rows alone would give too few blocks, each long in reading all the weights."""
        b = product.args[1]
        is_short = product.rows is BATCH and self.batch_size < BLOCKS_WANTED * FEWEST_ROWS
        is_heavy = count(b.rows, self.batch_size) * b.cols * itemsize(b.dtype) >= SPLIT_BYTES
        return bool(is_short and is_heavy and product.cols >= 2 * FEWEST_COLUMNS)

    def _chunks(self, node: Node) -> int:
        """How many chunks a reduction over the batch should go in, or 0.

        They pay if the operands are large, beside a result for each chunk written and read.
        """
        chunks = min(MOST_CHUNKS, -(-self.batch_size // FEWEST_ROWS))
        read = self.batch_size * sum(x.cols * itemsize(x.dtype) for x in node.args[:2])
        if not reduces_batch(node) or (read <= ONE_BLOCK_READS // 2 and self.batch_size < 4096):
            return 0
        results = chunks * count(node.rows, 0) * node.cols * itemsize(node.dtype)
        # Without chunks, a few blocks each read all of the last operand.
        by_each = self.batch_size * node.cols * itemsize(node.dtype)
        return chunks if 2 * results <= read or by_each >= max(ONE_BLOCK_READS, results // 8) else 0


def is_rounded(node: Node) -> bool:
    """Whether it is a product that rounds its operands, or reads rounded ones."""
    is_product = node.op in ("library", "fused")
    return is_product and bool(
        node.attr.tf32 or node.attr.tensor_cores or node.args[0].dtype == "bfloat16"
    )


def is_split(node: Node) -> bool:
    """Whether it is a product whose columns are shared out among thread blocks, as its rows are."""
    return node.op == "fused" and node.rows is BATCH and node.across is BATCH
