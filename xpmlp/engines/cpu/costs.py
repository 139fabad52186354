"""Rough costs, in vector multiply-adds, of which a core does four to eight a nanosecond."""

from xpmlp.compiler.graph import LEAVES, Extent, Node, count
from xpmlp.compiler.precision import itemsize
from xpmlp.engines.cpu.target import Target

ELEMENTARY = frozenset(["exp", "expm1", "log", "log1p", "tanh", "sin", "cos"])
SLOW = dict.fromkeys([*ELEMENTARY, "pow"], 15)
SLOW |= {"divide": 6, "sqrt": 10, "transpose": 12, "take": 6, "store": 3}
SLOW |= {"columns": 3, "groups": 6, "reshape": 6, "ranked": 16, "pairs": 12}
WORTH_A_THREAD = 6_000
SLOW_STEP = 5 * 10**8  # About a tenth of a second.
ENTRIES_A_ROW = 50  # Of a sparse matrix: a guess, since a plan serves any.


def work(node: Node, batch_size: int, target: Target) -> int:
    if node.op in LEAVES:
        return 0
    lanes = target.lanes("float32" if node.dtype == "bool" else node.dtype)
    if node.op in ("outer", "dot"):
        depth = count(depth_of(node), batch_size) // (2 if is_in_pairs(node) else 1)
        along, across = (node.cols, depth) if node.op == "outer" else (depth, node.cols)
        # With few rows, it is reading b that takes the time.
        return int(max(count(node.rows, batch_size), 4) * across * -(-along // lanes))
    if node.op == "sparse":
        return int(
            (batch_size * ENTRIES_A_ROW + count(node.rows, batch_size)) * 6 * -(-node.cols // lanes)
        )
    if node.op in ("lookup", "pick", "segment_sum"):
        ids = node.args[1]
        width = node.cols if node.op == "segment_sum" else node.cols // ids.cols
        return int(count(ids.rows, batch_size) * ids.cols * (4 + 2 * -(-width // lanes)))
    walked = node if node.itemwise or node.op == "columns" else node.args[0]
    rows, cols = count(walked.rows, batch_size), walked.cols
    vectors = -(-rows // lanes) if cols == 1 and node.op != "fold" else rows * -(-cols // lanes)
    return int(vectors * SLOW.get(node.op, 1))


def is_in_pairs(product: Node) -> bool:
    """Whether a product's operands are in bfloat16, so that it takes two steps at a time."""
    return product.args[0].dtype == "bfloat16"


def depth_of(product: Node) -> Extent:
    """The length of its sums."""
    a = product.args[0]
    return a.rows if product.attr.flipped else a.cols


def row_bytes(node: Node) -> int:
    return int(node.cols * itemsize(node.dtype))
