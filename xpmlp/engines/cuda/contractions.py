"""The C for products and folds: calls of the templates in `contract.cuh` and `tensor_cores.cuh`."""

from dataclasses import dataclass

from xpmlp.compiler.graph import REDUCTIONS, Node
from xpmlp.engines.cuda.layout import C_TYPES, Buffer, Layout
from xpmlp.engines.cuda.methods import is_split
from xpmlp.engines.cuda.moves import copy_lines
from xpmlp.engines.cuda.operations import merge_in_c, neutral_in_c
from xpmlp.engines.cuda.partition import Cut
from xpmlp.engines.cuda.schemes import Scheme, run_length, shared_stride
from xpmlp.engines.cuda.text import extent
from xpmlp.engines.cuda.tiling import Operand, Panels, Tiling


@dataclass(frozen=True)
class Contraction:
    """A "fused", "fold" or "combine" node, in a stage that is cut as `cut` says."""

    node: Node
    layout: Layout
    cut: Cut
    batch_size: int

    @property
    def _scheme(self) -> Scheme:
        return self.cut.schemes[self.node]

    def lines(self) -> list[str]:
        node, (problem, tiling, staged_bytes) = self.node, self._scheme
        sizes, a, b, result = self._product() if node.op == "fused" else self._fold()
        name, last = self._on_cores(tiling) if isinstance(tiling, Panels) else self._plain(tiling)
        arguments = [
            ", ".join(map(str, sizes)),
            f"[&](int i, int k) {{ return {self._run(a, problem.a)}; }}",
            f"[&](int j, int k) {{ return {self._run(b, problem.b)}; }}",
            f"[&](int i, int j) -> auto& {{ return {result}; }}",
            "first == begin" if node.chunks else "true",
            f"({C_TYPES[node.dtype]}*)(shared + {self.cut.exchange + staged_bytes})",
            *last,
        ]
        *listed, final = (f"    {argument}" for argument in arguments)
        return [*self._staging(), f"{name}(", *(f"{line}," for line in listed), f"{final});"]

    def _plain(self, tiling: Tiling) -> tuple[str, list[str]]:
        """The template that multiplies in registers, and its last arguments."""
        node, c_type = self.node, C_TYPES[self.node.dtype]
        reduction = "sum" if node.op == "fused" else node.attr
        step = "total + x * y" if node.op == "fused" else f"{REDUCTIONS[reduction]}(total, y)"
        return f"contract<{', '.join(map(str, tiling))}>", [
            f"({c_type}){neutral_in_c(reduction, node.dtype)}",
            f"[]({c_type} total, {c_type} x, {c_type} y) {{ return {step}; }}",
            merge_in_c(reduction, c_type),
        ]

    def _on_cores(self, panels: Panels) -> tuple[str, list[str]]:
        """The template that multiplies on tensor cores, which has no more arguments."""
        method = self.node.attr
        stored = ("COL" if flipped else "ROW" for flipped in method[:2])
        sizes = panels.rows, panels.cols, panels.depth, run_length(self.node)
        choices = method.tensor_cores.capitalize(), *stored, *map(str, sizes)
        return f"multiply_on_tensor_cores<{', '.join(choices)}>", []

    def _run(self, first: str, operand: Operand) -> str:
        """The C for the `Run` of an operand that begins with the number `first`."""
        tiling = self._scheme.tiling
        length = tiling.run_of(operand) if isinstance(tiling, Tiling) else operand.run
        if length == 1:
            c_type = C_TYPES[self.node.dtype]
            return f"Run<{c_type}, 1, 1>{{({c_type})({first})}}"
        shape = f"1, {length}" if operand.along == "k" else f"{length}, 1"
        return f"run_from<{shape}>({first})"

    def _staged(self) -> Buffer:
        """Where a product reads b from."""
        b = self.node.args[1]
        if not self._scheme.staged_bytes:
            return self.layout[b]
        return Buffer("shared", self.cut.exchange, b.dtype, shared_stride(b))

    def _staging(self) -> list[str]:
        if not self._scheme.staged_bytes:
            return []
        b = self.node.args[1]
        copy = copy_lines(self._staged().at, self.layout[b].at, b, extent(b.rows))
        return [*copy, "__syncthreads();"]

    def _product(self) -> tuple[tuple[str | int, ...], str, str, str]:
        """The sizes, and the C for the numbers of a, of b and of the result."""
        node, buffer = self.node, self._staged()
        b, b_flipped = node.args[1], node.attr.b_flipped
        cols, j = node.cols, "j"
        if is_split(node) and self.cut.parts > 1:
            width = self._scheme.problem.n
            cols, j = f"minimum({node.cols} - part * {width}, {width})", f"part * {width} + j"
        cell = (j, "k") if b_flipped else ("k", j)
        # A chunk's block is of the rows that are summed over. Any other is of the result's rows.
        if node.chunks:
            result = self.layout[node].in_chunk("unit", "i", j)
            return (extent(node.rows), cols, "rows"), self._left(), buffer.in_block(*cell), result
        sizes = "rows", cols, extent(b.cols if b_flipped else b.rows)
        return sizes, self._left(), buffer.at(*cell), self.layout[node].in_block("i", j)

    def _left(self) -> str:
        """The C for a product's number a(i, k)."""
        node, (a, _, *extra) = self.node, self.node.args
        row, col = ("k", "i" if node.chunks else "first + i") if node.attr.a_flipped else ("i", "k")
        buffer = self.layout[extra[0] if extra else a]
        read = buffer.in_block if node.chunks or not node.attr.a_flipped else buffer.at
        if not extra:
            return read(row, col)
        factors = "".join(f" * {self.layout[factor].at('0', '0')}" for factor in extra[1:])
        return f"{C_TYPES[node.dtype]}({self.layout.row_of(a, read(row, '0'), col)}){factors}"

    def _fold(self) -> tuple[tuple[str | int, ...], str, str, str]:
        """As for a product, whose a goes unused."""
        node, (source,) = self.node, self.node.args
        terms, result = self.layout[source], self.layout[node]
        if node.chunks:
            cell = result.in_chunk("unit", "0", "j")
            return (1, node.cols, "rows"), "0", terms.in_block("k", "j"), cell
        if node.op == "fold":
            sizes = 1, node.cols, extent(source.rows)
            return sizes, "0", terms.at("k", "j"), result.in_block("0", "j")
        share = source.chunk_rows(self.batch_size)
        chunks = f"({extent(source.span)} + {share - 1}) / {share}"
        cell = result.in_block(f"j / {node.cols}", f"j % {node.cols}")
        return (1, f"rows * {node.cols}", chunks), "0", terms.in_chunk("k", "first", "j"), cell
