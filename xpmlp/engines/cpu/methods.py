"""Choosing how to compute each product."""

from dataclasses import dataclass
from typing import NamedTuple

from xpmlp.compiler.graph import (
    Extent,
    Graph,
    Node,
    count,
    in_order,
    readers,
    reduces_batch,
    rewrite,
)
from xpmlp.compiler.operands import InPlace, in_place
from xpmlp.compiler.storage import round_up
from xpmlp.engines.cpu.costs import SLOW_STEP, is_in_pairs, work
from xpmlp.engines.cpu.target import Target

FEWEST_FOR_BFLOAT16 = 32


class Method(NamedTuple):
    """The `attr` of an "outer" or "dot" node. Its `args` are a and b, as the kernel names them.

    If one of those is read in place, it is a "data" leaf, and its indices and scale follow.
    """

    flipped: bool = False
    in_place: InPlace | None = None
    interleaved: bool = False
    """Whether a "dot" has b untransposed, with its few columns in turn and no padding."""


@dataclass(frozen=True)
class ChooseProducts:
    """A rewriting rule. Its choices depend on sizes alone, never on the number of threads."""

    target: Target
    batch_size: int
    borrowed: frozenset[str]

    def __call__(self, graph: Graph, node: Node) -> Node:
        if node.op != "product":
            return node
        (a, b), (a_flipped, b_flipped, _) = node.args, node.attr
        m, n, k = self._sizes(node)
        plain, turned = (graph.transpose(b), b) if b_flipped else (b, graph.transpose(b))
        if is_in_pairs(node):
            return self._outer(graph, a, plain, flipped=a_flipped)
        lanes = self.target.lanes(node.dtype)

        # Costs are in vector multiply-adds. Moving a vector through a transpose takes about 12.
        def vectors(count: int) -> int:
            return -(-count // lanes)

        def transposing(rows: int, cols: int) -> int:
            return 12 * lanes * vectors(rows) * vectors(cols)

        # A tile one vector wide waits for its loads.
        usual = m * k * max(vectors(n), 1.5) + b_flipped * transposing(k, n)
        if a_flipped:
            swapped = max(n, 2) * k * vectors(m) + transposing(m, n)
            if 2 * swapped < usual and not b_flipped:  # a.T @ b is the transpose of b.T @ a.
                return graph.transpose(self._outer(graph, b, a, flipped=True))
        elif m <= 2 and 1 < n <= 4 and not b_flipped and b.attr in self.borrowed:
            return self._dot(graph, a, b, interleaved=True)
        else:
            padded = n if n <= 4 else round_up(n, 4)
            dots = max(m, 4) * padded * (1.3 * vectors(k) + 5) + (not b_flipped) * transposing(k, n)
            if dots < usual:
                return self._dot(graph, a, turned)
        return self._outer(graph, a, plain, flipped=a_flipped)

    def is_wide(self, product: Node) -> bool:
        """Whether bfloat16 would save more than it takes to round and pair the operands."""
        return min(self._sizes(product)) >= FEWEST_FOR_BFLOAT16

    def _sizes(self, product: Node) -> tuple[int, int, int]:
        """A product's rows and columns, and the length of its sums."""
        a = product.args[0]
        depth = a.rows if product.attr.a_flipped else a.cols
        return self._count(product.rows), product.cols, self._count(depth)

    def _outer(self, graph: Graph, a: Node, b: Node, *, flipped: bool) -> Node:
        shape = a.cols if flipped else a.rows, b.cols
        source, extra, how = in_place(graph, b, self._count(shape[0]))
        args, dtype = (a, source, *extra), "float32" if a.dtype == "bfloat16" else a.dtype
        whole = tuple(range(0 if flipped else 1, len(args)))
        return graph.node("outer", args, shape, dtype, Method(flipped, how), whole)

    def _dot(self, graph: Graph, a: Node, b: Node, *, interleaved: bool = False) -> Node:
        cols = b.cols if interleaved else b.rows
        source, extra, how = in_place(graph, a, self._count(cols))
        whole = (0, 1, 3)[: 1 + len(extra)] if how else (1,)
        args = source, b, *extra
        return graph.node(
            "dot", args, (a.rows, cols), b.dtype, Method(False, how, interleaved), whole
        )

    def _count(self, extent: Extent) -> int:
        return count(extent, self.batch_size)


def read_rows_in_turn(stores: list[Node]) -> list[Node]:
    """Rows that are taken in order, for one product alone, arrive while that product computes."""
    users = readers(in_order(stores))
    lone = {n.args[0].attr for n in users if _is_in_turn(n) and len(users[n]) == 1}

    def rule(graph: Graph, node: Node) -> Node:
        if node.op != "outer" or node.attr.flipped or node.chunks or not _is_in_turn(node.args[0]):
            return node
        data = node.args[0].args[0]
        args = (data if data.attr in lone else node.args[0]), *node.args[1:]
        return graph.node(node.op, args, node.shape, node.dtype, node.attr, node.whole)

    return rewrite(stores, rule)


def _is_in_turn(node: Node) -> bool:
    return node.op == "take" and [arg.op for arg in node.args] == ["data", "positions"]


def keep_last_phase_short(stores: list[Node], batch_size: int, target: Target) -> list[Node]:
    """Ctrl-C cannot stop the last phase, so long products over the batch get one before it."""

    def is_long(node: Node) -> bool:
        return node.op == "outer" and reduces_batch(node) and not node.chunks

    def apart(graph: Graph, node: Node) -> Node:
        if not is_long(node):
            return node
        return graph.node(
            node.op, node.args, node.shape, node.dtype, node.attr, node.whole, node.rows
        )

    total = sum(work(node, batch_size, target) for node in in_order(stores) if is_long(node))
    return rewrite(stores, apart) if total > 2 * SLOW_STEP and batch_size >= 256 else stores
