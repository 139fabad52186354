"""Rough costs, and the choice they drive: whether batch reductions go by chunks.

Work is counted in vector multiply-adds, of which a core does four to eight a nanosecond.
"""

import numpy as np

from xpmlp.compiler.graph import BATCH, LEAVES, Node, count, in_order, reduces_batch
from xpmlp.engines.cpu.target import Target

SLOW = dict.fromkeys(("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "pow"), 15)
SLOW |= {"divide": 6, "sqrt": 10, "transpose": 12, "take": 6, "store": 3}

WORTH_A_CHUNK = 30_000
LONGEST_CHUNK = 2**15  # Rounding grows with the length of a sum.


def work(node: Node, batch_size: int, target: Target) -> int:
    if node.op in LEAVES:
        return 0
    lanes = target.lanes("float32" if node.dtype == "bool" else node.dtype)
    if node.op in ("outer", "dot"):
        a, b = node.args[:2]
        depth = (
            b.cols
            if node.op == "dot"
            else count(a.rows if node.attr.flipped else a.cols, batch_size)
        )
        along, across = (node.cols, depth) if node.op == "outer" else (depth, node.cols)
        return int(count(node.rows, batch_size) * across * -(-along // lanes))
    walked = node if node.itemwise else node.args[0]
    rows, cols = count(walked.rows, batch_size), walked.cols
    vectors = -(-rows // lanes) if cols == 1 and node.op != "fold" else rows * -(-cols // lanes)
    return int(vectors * SLOW.get(node.op, 1))


def row_bytes(node: Node) -> int:
    return int(node.cols * np.dtype(node.dtype).itemsize)


def count_chunks(stores: list[Node], batch_size: int, target: Target) -> int:
    """How many chunks to split the batch reductions over, or 0 for none.

    Without chunks, all that the reductions read is kept for the whole batch, and passed between
    cores. With them, a copy of the results for each chunk is. The smaller wins. Chunks change the
    order of the sums, so their number follows the machine and not the number of threads.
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
    if wanted * results <= kept:
        return wanted if wanted > 1 or kept > 2**20 else 0
    # Fewer chunks leave cores idle, which is still better than keeping this much.
    return kept // results if kept > max(8 * results, 2**26) else 0
