"""Splitting sums so that little has to pass between cores.

A line from another core's cache costs as much as 10 to 50 multiply-adds on it. By default the
state passes one way and the batch the other. Where either is much the smaller, only that one does.

Splitting a sum changes its rounding, so all this follows the sizes and the machine, and never
the number of threads.
"""

from collections.abc import Container

from xpmlp.compiler.graph import (
    BATCH,
    Graph,
    Node,
    batch_in_chunks,
    count,
    in_chunks,
    in_order,
    reduces_batch,
    rewrite,
)
from xpmlp.engines.cpu.costs import WORTH_A_THREAD, is_in_pairs, row_bytes, work
from xpmlp.engines.cpu.methods import Method
from xpmlp.engines.cpu.target import Target

CACHED_RESULTS = 6 * 2**20
WORTH_A_CHUNK = 30_000
LONGEST_CHUNK = 2**15  # Rounding grows with the length of a sum.
MOST_ROWS_FOR_OWNERS = 200
"""The largest batch for owners. Beyond it, products dwarf the traffic, and dots are slower."""
FEWEST_ROWS_OWNED = 64
WORTH_OWNING = 2**16
"""Bytes of traffic saved, which pay for the two barriers that it takes."""


def split_sums(
    stores: list[Node], batch_size: int, target: Target, borrowed: Container[str]
) -> list[Node]:
    if chunks := count_chunks(stores, batch_size, target):
        return batch_in_chunks(stores, chunks)
    if target.cores == 1:
        return stores
    stores = spread_narrow_gradients(stores, batch_size, target)
    is_rounded = any(node.dtype == "bfloat16" for node in in_order(stores))
    if batch_size > MOST_ROWS_FOR_OWNERS // (1 + is_rounded):  # Half the bytes would pass.
        return stores
    return keep_state_with_owners(stores, batch_size, target, borrowed)


def count_chunks(stores: list[Node], batch_size: int, target: Target) -> int:
    """How many chunks to split the batch reductions over, or 0 for none.

    Without chunks, all that they read is kept for the whole batch. With them, a copy of their
    results is kept for each chunk.
    """
    nodes = in_order(stores)
    reductions = [node for node in nodes if reduces_batch(node)]
    read = {arg for node in reductions for arg in node.args if arg.rows is BATCH}
    read |= {arg for node in reductions for arg in node.args if arg.op == "data"}
    kept = batch_size * sum(map(row_bytes, read))
    results = sum(count(node.rows, batch_size) * row_bytes(node) for node in reductions)
    if not results:
        return 0
    total = sum(work(node, batch_size, target) for node in nodes)
    wanted = max(min(target.cores, total // WORTH_A_CHUNK), 1)
    wanted *= min(-(-batch_size // (wanted * LONGEST_CHUNK)), 8)
    # Results that outgrow the caches go to memory and back, which costs several times as much.
    if wanted * results * (4 if results > CACHED_RESULTS else 1) <= kept:
        return wanted if wanted > 1 or kept > 2**20 else 0
    # Fewer chunks leave cores idle, which is still better than keeping this much.
    return kept // results if kept > max(8 * results, 2**26) else 0


def spread_narrow_gradients(stores: list[Node], batch_size: int, target: Target) -> list[Node]:
    """A narrow gradient is cheaper as a transpose, but then has few rows for the cores to share."""

    def rule(graph: Graph, node: Node) -> Node:
        turned = node.args[0] if node.op == "transpose" else node
        if turned is node or turned.op != "outer" or turned.attr != Method(flipped=True):
            return node
        plain = graph.node("outer", turned.args[::-1], node.shape, node.dtype, turned.attr, (0, 1))
        cost, plain_cost = (work(x, batch_size, target) for x in (turned, plain))
        shares = max(min(node.cols, target.cores, cost // WORTH_A_THREAD), 1)
        # The transpose takes a phase more, and a tile one vector wide waits for its loads.
        return plain if 1.5 * plain_cost / target.cores < cost / shares + WORTH_A_THREAD else node

    return rewrite(stores, rule)


def keep_state_with_owners(
    stores: list[Node], batch_size: int, target: Target, borrowed: Container[str]
) -> list[Node]:
    """The thread that updates some rows of a large matrix also does every product with them.

    For a few rows, a borrowed matrix is shared out likewise, so that each core reads only a part.
    """
    updated = {store.attr.name for store in stores}

    def is_large(w: Node) -> bool:
        rows = count(w.rows, batch_size)
        # In place of w, a chunk's result and part of the input pass, and later: hence the 1.5.
        saved = row_bytes(w) * (rows - 1.5 * batch_size * (1 + rows / (2 * w.cols)))
        if w.op == "state" and w.attr in borrowed:
            return batch_size < 8 and w.cols > 4 and saved > 8 * WORTH_OWNING
        return w.op == "state" and w.attr in updated and saved > WORTH_OWNING

    def rule(graph: Graph, node: Node) -> Node:
        if node.op not in ("outer", "dot") or node.rows is not BATCH or node.attr.in_place:
            return node
        a, b = node.args
        w = b.args[0] if b.op == "transpose" else b
        owners = min(target.cores, -(-count(w.rows, batch_size) // FEWEST_ROWS_OWNED))
        if not is_large(w.args[0] if is_in_pairs(node) else w) or 2 * owners <= target.cores:
            return node
        # "dot" takes its b transposed, so two transposes, or none, mean a @ w.
        if (node.op == "dot") + (b.op == "transpose") == 1:  # a @ w.T: a row of w gives a column.
            return graph.node("dot", (a, w), node.shape, node.dtype, Method(), (0,), w.rows)
        product = graph.node("outer", (a, w), node.shape, node.dtype, Method())  # a @ w
        return in_chunks(graph, product, (1,), owners)

    return rewrite(stores, rule)
