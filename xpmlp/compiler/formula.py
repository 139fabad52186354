"""A fused kernel as a formula: its operations, without the sizes, addresses and constants.

Kernels that differ only in those have equal formulas, and so share their compiled code.
"""

from collections.abc import Callable, Container
from typing import NamedTuple

from xpmlp.compiler.graph import REDUCTIONS, Node
from xpmlp.compiler.plan import Kernel


class Term(NamedTuple):
    """One line of a formula.

    `op` is an elementwise operation, a leaf, "take" or a reduction, as in the graph, or else
    "load" or "write". A reduction writes its own result.
    """

    op: str
    dtype: str
    args: tuple[int, ...]
    """Earlier terms, by their places in the formula."""
    by_row: bool
    by_col: bool
    """Whether it changes from one row to the next, and from one column to the next."""
    outside: bool = False
    """Whether its memory has no padding, as the caller's has none."""


class Formula(NamedTuple):
    terms: tuple[Term, ...]
    nodes: tuple[Node, ...]
    """For each term, the node whose memory or value it needs at run time."""


def formula_of(
    kernel: Kernel, written: Container[Node], is_outside: Callable[[Node], bool] = lambda _: False
) -> Formula:
    """`written` holds the nodes that other kernels will read."""
    terms: list[Term] = []
    nodes: list[Node] = []
    place: dict[Node, int] = {}

    def add(op: str, node: Node, args: tuple[int, ...] = (), outside: bool = False) -> int:
        terms.append(Term(op, node.dtype, args, node.rows != 1, node.cols != 1, outside))
        nodes.append(node)
        return len(terms) - 1

    def operand(node: Node) -> int:
        # Each use of a constant gets a term, so two that happen to be equal change no formula.
        if node not in place or node.op == "constant":
            computed = node.op in ("constant", "batch_size", "sweep", "positions", "arange")
            place[node] = (
                add(node.op, node) if computed else add("load", node, (), is_outside(node))
            )
        return place[node]

    for node in kernel:
        if node.op == "store":
            operand(node.args[0])
        elif node.op == "take":
            place[node] = add("take", node, (operand(node.args[1]),), is_outside(node.args[0]))
        else:
            place[node] = add(node.op, node, tuple(map(operand, node.args)))
    # Writing comes last, so that a result may take the memory of an operand.
    for node in kernel:
        if node.op == "store":
            add("write", node, (place[node.args[0]],), is_outside(node))
        elif node in written and node.op not in REDUCTIONS:
            add("write", node, (place[node],), is_outside(node))
    return Formula(tuple(terms), tuple(nodes))
