"""Letting a product read the caller's data where it lies, with no copy of the batch between."""

from typing import NamedTuple

from xpmlp.compiler.graph import Graph, Node

FEW_USES = 8
"""If a product uses each number this seldom, copying it would cost as much as the product."""


class InPlace(NamedTuple):
    """Rows of the data, which the product gathers, converts and perhaps scales as it reads them."""

    dtype: str
    scaled: bool


def in_place(graph: Graph, node: Node, uses: int) -> tuple[Node, tuple[Node, ...], InPlace | None]:
    """An operand as its "data" leaf, and its indices and scale; or else unchanged."""
    rows, scale = node, []
    if rows.op == "multiply" and rows.args[1].op == "constant":
        rows, *scale = rows.args
    if rows.op == "cast":
        (rows,) = rows.args
    if uses > FEW_USES or rows.op != "take" or rows.args[0].op != "data":
        return node, (), None
    table, indices = rows.args
    return table, (graph.in_memory(indices), *scale), InPlace(table.dtype, bool(scale))
