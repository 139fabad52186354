"""The C for one kernel of a plan, which a whole thread block runs on `rows` rows from `first`."""

from dataclasses import dataclass
from typing import NamedTuple

from xpmlp.compiler.formula import Term, formula_of
from xpmlp.compiler.graph import REDUCTIONS, Node
from xpmlp.compiler.plan import Kernel, loop_shape
from xpmlp.engines.cuda.contractions import Contraction
from xpmlp.engines.cuda.layout import C_TYPES, Layout
from xpmlp.engines.cuda.moves import MOVES
from xpmlp.engines.cuda.operations import expression, merge_in_c, neutral_in_c
from xpmlp.engines.cuda.partition import Cut, Partition
from xpmlp.engines.cuda.schemes import RUN
from xpmlp.engines.cuda.text import braced, each_cell, position
from xpmlp.engines.cuda.tiling import THREADS, WARP

COUNTERS = {"batch_size": "step.size", "sweep": "step.sweep", "arange": "j"}
COUNTERS["positions"] = "step.start + first + i"


class Write(NamedTuple):
    """A result of an elementwise loop, as C."""

    c_type: str
    place: str
    value: str
    guard: str
    """An `if` that leaves it to one thread block, where several compute it."""


@dataclass(frozen=True)
class Writer:
    partition: Partition
    layout: Layout

    def statement(self, kernel: Kernel, cut: Cut) -> list[str]:
        node = kernel[0]
        if shape := loop_shape(node):
            return self._map(kernel, shape[1], cut)
        if node.op in MOVES:
            return MOVES[node.op](node, self.layout, cut)
        return Contraction(node, self.layout, cut, self.partition.batch_size).lines()

    def _map(self, kernel: Kernel, cols: int, cut: Cut) -> list[str]:
        plan = self.partition.plan
        terms, nodes = formula_of(kernel, plan.shared | plan.local)
        written = [node for term, node in zip(terms, nodes, strict=True) if term.op == "write"]
        several = cut.block * cols >= RUN * THREADS and not any(n.op in REDUCTIONS for n in kernel)
        by_runs = several and cols % RUN == 0 and all(self.layout[n].is_aligned for n in written)
        before: list[str] = []
        loads, body, writes, reductions = [], [], [], []
        for t, (term, node) in enumerate(zip(terms, nodes, strict=True)):
            c_type, operands = C_TYPES[term.dtype], [f"t{arg}" for arg in term.args]
            if term.op == "write":
                guard = "if (part == 0) " * (node.op == "store" and node in cut.repeated)
                place = self.layout[node].in_block("i", "j")
                writes.append(Write(c_type, place, operands[0], guard))
            elif term.op in REDUCTIONS:
                reductions.append((f"t{t}", term, node))
                body.append(f"t{t} = {REDUCTIONS[term.op]}(t{t}, {operands[0]});")
            else:
                value = self._value(term, node, operands)
                if by_runs and term.op == "load" and term.by_col and self.layout[node].is_aligned:
                    loads.append(f"const auto run{t} = run_from<1, {RUN}>({value});")
                    value = f"run{t}.at[u]"
                # Every thread computes what does not vary, but in a scalar kernel only one may:
                # the others could read a result that it has already written.
                hoisted = not (term.by_row or term.by_col) and loop_shape(kernel[0]) != (1, 1)
                (before if hoisted else body).append(f"const {c_type} t{t} = {value};")
        if by_runs:
            return braced("", [*before, *_each_run(cols, loads, body, writes)])
        if several:
            return braced("", [*before, *_several_cells(cols, body, writes)])
        body += [f"{write.guard}{write.place} = {write.value};" for write in writes]
        loop = self._each_row(cols, body, reductions) if reductions else each_cell(cols, body)
        return braced("", [*before, *loop])

    def _value(self, term: Term, node: Node, operands: list[str]) -> str:
        col = "j" if term.by_col else "0"
        if term.op in ("load", "constant"):
            buffer = self.layout[node]
            return buffer.in_block("i", col) if term.by_row else buffer.at("0", col)
        if term.op == "take":
            return self.layout.row_of(node.args[0], operands[0], col)
        if term.op in COUNTERS:
            return "0" if term.op == "arange" and not term.by_col else COUNTERS[term.op]
        return expression(term.op, term.dtype, C_TYPES[term.dtype], operands)

    def _each_row(
        self, cols: int, body: list[str], reductions: list[tuple[str, Term, Node]]
    ) -> list[str]:
        """A group of threads within a warp takes each row, and merges its reductions."""
        group = min(1 << (cols - 1).bit_length(), WARP)
        lines = [f"const int i = top + thread() / {group}, lane = thread() % {group};"]
        lines += [
            f"{C_TYPES[term.dtype]} {name} = {neutral_in_c(term.op, term.dtype)};"
            for name, term, _ in reductions
        ]
        lines += braced(f"if (i < rows) for (int j = lane; j < {cols}; j += {group})", body)
        for name, term, node in reductions:
            merge = merge_in_c(term.op, C_TYPES[term.dtype])
            lines.append(f"{name} = across<{group}>({name}, {merge});")
            lines.append(
                f"if (i < rows && lane == 0) {self.layout[node].in_block('i', '0')} = {name};"
            )
        return braced(f"for (int top = 0; top < rows; top += THREADS / {group})", lines)


def _each_run(cols: int, loads: list[str], body: list[str], writes: list[Write]) -> list[str]:
    """Each thread takes neighbouring cells, with one instruction for each load or write of them."""
    kept = (f"w{n}.at[u] = {write.value};" for n, write in enumerate(writes))
    head = f"for (int u = 0, j = left; u < {RUN}; ++u, ++j)"
    lines = [
        *loads,
        *(f"Run<{write.c_type}, 1, {RUN}> w{n};" for n, write in enumerate(writes)),
        "const int left = j;",
        "#pragma unroll",
        *braced(head, [*body, *kept]),
        *(f"{w.guard}run_from<1, {RUN}>({w.place}) = w{n};" for n, w in enumerate(writes)),
    ]
    return each_cell(cols, lines, RUN)


def _several_cells(cols: int, body: list[str], writes: list[Write]) -> list[str]:
    """Any write may alias any load, so only loads that precede the writes can wait together."""

    def each(lines: list[str]) -> list[str]:
        cell = "const int cell = base + u * THREADS;"
        guarded = braced(f"if (cell < rows * {cols})", [position(cols), *lines])
        return ["#pragma unroll", *braced(f"for (int u = 0; u < {RUN}; ++u)", [cell, *guarded])]

    lines = [f"{write.c_type} w{n}[{RUN}] = {{}};" for n, write in enumerate(writes)]
    lines += each([*body, *(f"w{n}[u] = {write.value};" for n, write in enumerate(writes))])
    lines += each([f"{write.guard}{write.place} = w{n}[u];" for n, write in enumerate(writes)])
    step = f"base += {RUN} * THREADS"
    return braced(f"for (int base = thread(); base < rows * {cols}; {step})", lines)
