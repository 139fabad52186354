"""How a thread block computes one product or fold, and the shared memory that this needs."""

from typing import NamedTuple

from xpmlp.compiler.graph import BATCH, Node, count
from xpmlp.compiler.operands import FEW_USES
from xpmlp.compiler.precision import itemsize
from xpmlp.compiler.storage import round_up
from xpmlp.engines.cuda.methods import is_split
from xpmlp.engines.cuda.tiling import (
    WARP,
    Operand,
    Panels,
    Problem,
    Tiling,
    choose_panels,
    choose_tiling,
)

CONTRACTIONS = "fused", "fold", "combine"
RUN = 4
"""The most numbers in a run, which one instruction loads or stores."""
ALIGNMENT = 16  # Of every matrix in shared memory, and the bytes in the longest run.
STAGED_ROWS = 32
"""A block with this many rows uses each weight often enough to copy it to shared memory first."""
MOST_STAGED_BYTES = 20 * 2**10


class Scheme(NamedTuple):
    problem: Problem
    tiling: Tiling | Panels
    staged_bytes: int = 0
    """The size of b's copy in shared memory, if it has one."""

    @property
    def shared_bytes(self) -> int:
        if isinstance(self.tiling, Panels):
            return self.tiling.exchanged_bytes
        return self.staged_bytes + self.tiling.exchanged * self.problem.size


def scheme_of(node: Node, block: int, parts: int, batch_size: int, *, resident: bool) -> Scheme:
    """For one of the `CONTRACTIONS`, in a stage that takes `block` rows at a time."""
    if node.op != "fused":
        problem = _fold(node, block, batch_size)
        return Scheme(problem, choose_tiling(problem))
    problem, b = _product(node, block, parts, batch_size), node.args[1]
    if node.attr.tensor_cores:
        return Scheme(problem, choose_panels(problem, node.attr.tensor_cores))
    # A resident kernel has all its weights in shared memory already.
    is_reused = node.rows is BATCH and block >= STAGED_ROWS and not resident
    if is_reused and (size := shared_size(b, count(b.rows, batch_size))) <= MOST_STAGED_BYTES:
        if node.cols > FEW_USES:  # Shared memory serves several short stretches at once.
            problem = problem._replace(lanes="j", merged=WARP // 2)
        return Scheme(problem, choose_tiling(problem), size)
    return Scheme(problem, choose_tiling(problem))


def _fold(node: Node, block: int, batch_size: int) -> Problem:
    """A fold has one row of results. A combine lays the rows of its block end to end."""
    (source,) = node.args
    n, depth = node.cols, block if node.chunks else count(source.rows, batch_size)
    if node.op == "combine":
        n, depth = block * node.cols, source.chunks
    lanes = "j" if node.cols > 1 or node.op == "combine" else "k"
    terms = Operand("j", run_length(source) if source.dtype == node.dtype else 1)
    return Problem(1, n, depth, itemsize(node.dtype), Operand("k"), terms, lanes)


def _product(node: Node, block: int, parts: int, batch_size: int) -> Problem:
    (a, b, *_), (a_flipped, b_flipped, in_place, *_) = node.args, node.attr
    m, depth = block, count(b.cols if b_flipped else b.rows, batch_size)
    if node.chunks:
        m, depth = count(node.rows, batch_size), block
    n = round_up(-(-node.cols // parts), RUN) if is_split(node) and parts > 1 else node.cols
    # The caller's data may lie anywhere, and a block's columns of a must be whole runs.
    a_run = 1 if in_place or (a_flipped and m % run_length(a)) else run_length(a)
    left = Operand("i" if a_flipped else "k", a_run)
    right = Operand("k" if b_flipped else "j", run_length(b))
    larger = left if node.cols <= FEW_USES else right
    return Problem(m, n, depth, itemsize(node.dtype), left, right, larger.along)


def run_length(node: Node) -> int:
    """How many neighbours in a row of `node` one instruction can take, if each row is aligned."""
    longest = min(RUN, ALIGNMENT // itemsize(node.dtype))
    return 1 if node.cols % longest else longest


def shared_stride(node: Node) -> int:
    """Rows an odd number of runs apart fall in different banks."""
    return int(node.cols // run_length(node) | 1) * run_length(node)


def shared_size(node: Node, rows: int) -> int:
    return round_up(rows * shared_stride(node) * itemsize(node.dtype), ALIGNMENT)
