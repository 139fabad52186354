"""Rounding the operands of wide products to bfloat16. Their sums and results stay in float32."""

from collections.abc import Callable

import numpy as np

from xpmlp.compiler.graph import Graph, Node, rewrite


def round_operands(stores: list[Node], is_wide: Callable[[Node], bool]) -> list[Node]:
    """Put a cast before each product that an engine finds wide enough.

    A value has one cast however many products read it, and the planner fuses that into the loop
    that computes the value. All its other readers still see it unrounded.
    """

    def rule(graph: Graph, node: Node) -> Node:
        if not (may_be_rounded(node) and is_wide(node)):
            return node
        args = tuple(graph.cast(arg, "bfloat16") for arg in node.args)
        return graph.node(node.op, args, node.shape, node.dtype, node.attr, node.whole)

    return rewrite(stores, rule)


def may_be_rounded(node: Node) -> bool:
    """Whether `precision=` applies to a node, should it be wide enough."""
    return node.op == "product" and node.dtype == "float32" and not node.attr.exact


def itemsize(dtype: str) -> int:
    """The bytes of one number. NumPy has no bfloat16."""
    return 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize
