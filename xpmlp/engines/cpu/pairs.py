"""Products in bfloat16, whose instructions take two steps of a sum at once.

Each 32-bit word of an operand must hold those two steps. A plain matrix has them already where the
sum runs along its rows. Any other is copied into a "pairs" node. An odd one out is paired with 0.
"""

from dataclasses import dataclass
from functools import cache

from xpmlp.compiler.graph import Graph, Node, rewrite
from xpmlp.engines.cpu import jit
from xpmlp.engines.cpu.costs import is_in_pairs
from xpmlp.engines.cpu.ir import Value
from xpmlp.engines.cpu.loops import transposed
from xpmlp.engines.cpu.memory import KernelFunction, Pointer
from xpmlp.engines.cpu.target import Target

WORD = "uint32"


@cache
def has_instructions(target: Target) -> bool:
    """Ask LLVM, which knows many ARM processors by name without listing their features."""
    f = KernelFunction()
    place = Pointer.at(f.word(), "float32")
    Pointer(place.address, "bfloat16").store(place.load(target.lanes("float32")))
    code = jit.assembly(f.source(), target)
    if target.is_x86:  # Some processors without AVX-512 can round, but not multiply.
        return "vcvtneps2bf16" in code and target.vector_bytes == 64
    return "bfcvt" in code


def multiply_add(x: Value, y: Value, total: Value, target: Target) -> Value:
    """`total + x * y`; or for vectors of words, `total` plus the two products in each lane."""
    if x.dtype != WORD:
        return x.call("fmuladd", y, total)
    name = "x86.avx512bf16.dpbf16ps.512" if target.is_x86 else "aarch64.neon.bfdot.v4f32.v8bf16"
    halves = [words.reinterpret("bfloat") for words in (x, y)]
    return x.f.call(f"llvm.{name}", [total, *halves], total.dtype, total.lanes)


def pair_operands(stores: list[Node]) -> list[Node]:
    """Give each "outer" product in bfloat16 its operands in pairs."""

    def rule(graph: Graph, node: Node) -> Node:
        if node.op != "outer" or not is_in_pairs(node):
            return node
        a, b = node.args
        args = _paired(graph, a) if node.attr.flipped else a, _paired(graph, b)
        sharing = node.whole, node.across, node.chunks
        return graph.node(node.op, args, node.shape, node.dtype, node.attr, *sharing)

    return rewrite(stores, rule)


def _paired(graph: Graph, node: Node) -> Node:
    """Whoever updates some rows of the weights also rounds and pairs them, even for a transpose."""
    source = node.args[0] if node.op == "transpose" else node
    source = source.args[0] if source.args[0].op == "state" else source
    across = source.rows if node.op == "transpose" else None
    return graph.node("pairs", (source,), node.shape, "bfloat16", across=across)


@dataclass(frozen=True)
class PairRows:
    """Arguments: source, result, and the source's rows and columns."""

    dtype: str
    outside: bool
    """The source has no padding."""

    def write(self, target: Target) -> KernelFunction:
        f, lanes = KernelFunction(), target.lanes(WORD)
        source, result, rows, cols = f.matrix(self.dtype), f.matrix(WORD), f.varying(), f.word()
        in_turn = [k // 2 + k % 2 * lanes for k in range(2 * lanes)]
        with f.loop(0, rows, 2) as i:
            starts = source.row(i), source.row((i + 1).call("smin", rows - 1))
            keep = (i + 1 < rows).where(-1, 0xFFFF).cast(WORD).splat(lanes)
            with f.loop(0, cols, lanes) as j:
                left = cols - j if self.outside else None
                x, y = ((start + j).load(lanes, left).cast("bfloat16") for start in starts)
                (result.row(i >> 1) + j).store(x.shuffle(y, in_turn).reinterpret(WORD) & keep)
        return f


@dataclass(frozen=True)
class PairColumns:
    """The pairs of a transpose. Arguments: source, result, and the source's rows and columns."""

    dtype: str

    def write(self, target: Target) -> KernelFunction:
        f, lanes = KernelFunction(), target.lanes(WORD)
        source, result, rows, cols = f.matrix(self.dtype), f.matrix(WORD), f.varying(), f.word()

        def square(i: Value, j: Value, left: Value | None) -> None:
            starts = [source.row((i + k).call("smin", rows - 1)) + j for k in range(lanes)]
            read = (start.load_first(left, 2 * lanes).cast("bfloat16") for start in starts)
            words = transposed([x.reinterpret(WORD) for x in read])
            # Rows past the end land on the last one, which is written after them.
            for k in reversed(range(lanes)):
                (result.row((j + 2 * k).call("smin", cols - 1) >> 1) + i).store(words[k])

        full = cols & -2 * lanes
        with f.loop(0, rows, lanes) as i:
            with f.loop(0, full, 2 * lanes) as j:
                square(i, j, None)
            with f.when(full < cols):
                square(i, full, cols - full)
        return f
