"""The C for one kernel of a plan, which a whole thread block runs on `rows` rows from `first`."""

from dataclasses import dataclass

from xpmlp.compiler.formula import Term, formula_of
from xpmlp.compiler.graph import REDUCTIONS, Node
from xpmlp.compiler.plan import Kernel, loop_shape
from xpmlp.engines.cuda.layout import C_TYPES, Layout
from xpmlp.engines.cuda.moves import MOVES
from xpmlp.engines.cuda.operations import expression, neutral_in_c
from xpmlp.engines.cuda.partition import Cut, Partition
from xpmlp.engines.cuda.text import braced, each_cell, extent, position
from xpmlp.engines.cuda.tiling import THREADS, WARP, tiling_of

CELLS_AT_ONCE = 4
COUNTERS = {"batch_size": "step.size", "sweep": "step.sweep", "arange": "j"}
COUNTERS["positions"] = "step.start + first + i"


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
        if node.op == "transpose":
            source = self.layout[node.args[0]].at("j", "first + i")
            return each_cell(node.cols, [f"{self.layout[node].in_block('i', 'j')} = {source};"])
        return self._sparse(node) if node.op == "sparse" else self._contraction(node, cut)

    def _sparse(self, node: Node) -> list[str]:
        """A thread for each number of the result, which adds its terms in their stored order."""
        start, stop, columns, values, dense = (self.layout[arg] for arg in node.args)
        value = values.at("entry", "0")
        if node.attr:
            edges = f"{start.at('k', '0')}, {stop.at('k', '0')}"
            found = f"const i64 entry = find(&{columns.at('0', '0')}, {edges}, first + i);"
            term = f"if (entry < {stop.at('k', '0')}) total += {value} * {dense.at('k', 'j')};"
            loop = braced("for (int k = 0; k < step.size; ++k)", [found, term])
        else:
            head = f"i64 entry = {start.in_block('i', '0')}; entry < {stop.in_block('i', '0')}"
            term = f"total += {value} * {dense.at(columns.at('entry', '0'), 'j')};"
            loop = braced(f"for ({head}; ++entry)", [term])
        write = f"{self.layout[node].in_block('i', 'j')} = total;"
        return each_cell(node.cols, [f"{C_TYPES[node.dtype]} total = 0;", *loop, write])

    def _map(self, kernel: Kernel, cols: int, cut: Cut) -> list[str]:
        plan = self.partition.plan
        terms, nodes = formula_of(kernel, plan.shared | plan.local)
        before: list[str] = []
        body, writes, reductions = [], [], []
        for t, (term, node) in enumerate(zip(terms, nodes, strict=True)):
            c_type, operands = C_TYPES[term.dtype], [f"t{arg}" for arg in term.args]
            if term.op == "write":
                writes.append((c_type, self.layout[node].in_block("i", "j"), operands[0]))
            elif term.op in REDUCTIONS:
                reductions.append((f"t{t}", term, node))
                body.append(f"t{t} = {REDUCTIONS[term.op]}(t{t}, {operands[0]});")
            else:
                # Every thread computes what does not vary, but in a scalar kernel only one may:
                # the others could read a result that it has already written.
                hoisted = not (term.by_row or term.by_col) and loop_shape(kernel[0]) != (1, 1)
                line = f"const {c_type} t{t} = {self._value(term, node, operands)};"
                (before if hoisted else body).append(line)
        if not reductions and cut.block * cols >= CELLS_AT_ONCE * THREADS:
            return braced("", [*before, *_several_cells(cols, body, writes)])
        body += [f"{place} = {value};" for _, place, value in writes]
        loop = self._each_row(cols, body, reductions) if reductions else each_cell(cols, body)
        return braced("", [*before, *loop])

    def _value(self, term: Term, node: Node, operands: list[str]) -> str:
        col = "j" if term.by_col else "0"
        if term.op in ("load", "constant"):
            buffer = self.layout[node]
            return buffer.in_block("i", col) if term.by_row else buffer.at("0", col)
        if term.op == "take":
            return self._row_of(node.args[0], operands[0], col)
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
            lines.append(f"{name} = across<{group}>({name}, {_merge(term.op, term.dtype)});")
            lines.append(
                f"if (i < rows && lane == 0) {self.layout[node].in_block('i', '0')} = {name};"
            )
        return braced(f"for (int top = 0; top < rows; top += THREADS / {group})", lines)

    def _contraction(self, node: Node, cut: Cut) -> list[str]:
        c_type, reduction = C_TYPES[node.dtype], "sum" if node.op == "fused" else node.attr
        merge, result = REDUCTIONS[reduction], self.layout[node]
        if node.op == "fused":
            sizes, a, b = self._product(node)
            step, cell = "total + x * y", ("i", "j")
        else:
            sizes, b, cell = self._fold(node)
            a, step = "0", f"{merge}(total, y)"
        if node.chunks:
            place = result.in_chunk("unit", *cell)
            write = f"{place} = first == begin ? total : {merge}({place}, total);"
        else:
            write = f"{result.in_block(*cell)} = total;"
        axes = ", ".join(map(str, tiling_of(node, cut.block, self.partition.batch_size)))
        return [
            f"contract<{axes}>(",
            f"    {', '.join(map(str, sizes))}, ({c_type}){neutral_in_c(reduction, node.dtype)},",
            f"    [&](int i, int k) {{ return ({c_type})({a}); }},",
            f"    [&](int k, int j) {{ return {b}; }},",
            f"    []({c_type} total, {c_type} x, {c_type} y) {{ return {step}; }},",
            f"    {_merge(reduction, node.dtype)},",
            f"    [&](int i, int j, {c_type} total) {{ {write} }},",
            f"    ({c_type}*)(shared + {cut.exchange}));",
        ]

    def _product(self, node: Node) -> tuple[tuple[str | int, ...], str, str]:
        (a, b, *extra), (a_flipped, b_flipped, *_) = node.args, node.attr

        def read(operand: Node, row: str, col: str, *, by_block: bool) -> str:
            buffer = self.layout[operand]
            return buffer.in_block(row, col) if by_block else buffer.at(row, col)

        # A chunk's block is of the rows that are summed over. Any other is of the result's rows.
        in_chunks = node.chunks > 0
        row, col = ("k", "i" if in_chunks else "first + i") if a_flipped else ("i", "k")
        if extra:
            indices, *scale = extra
            index = read(indices, row, "0", by_block=in_chunks or not a_flipped)
            left = f"{C_TYPES[node.dtype]}({self._row_of(a, index, col)})"
            left += "".join(f" * {self.layout[factor].at('0', '0')}" for factor in scale)
        else:
            left = read(a, row, col, by_block=in_chunks or not a_flipped)
        right = read(b, *(("j", "k") if b_flipped else ("k", "j")), by_block=in_chunks)
        if in_chunks:
            return (extent(node.rows), node.cols, "rows"), left, right
        return ("rows", node.cols, extent(b.cols if b_flipped else b.rows)), left, right

    def _fold(self, node: Node) -> tuple[tuple[str | int, ...], str, tuple[str, str]]:
        """A fold has one row of results. A combine lays the rows of its block end to end."""
        (source,) = node.args
        buffer = self.layout[source]
        if node.chunks:
            return (1, node.cols, "rows"), buffer.in_block("k", "j"), ("0", "j")
        if node.op == "fold":
            return (1, node.cols, extent(source.rows)), buffer.at("k", "j"), ("0", "j")
        share = source.chunk_rows(self.partition.batch_size)
        sizes = 1, f"rows * {node.cols}", f"({extent(source.span)} + {share - 1}) / {share}"
        return sizes, buffer.in_chunk("k", "first", "j"), (f"j / {node.cols}", f"j % {node.cols}")

    def _row_of(self, table: Node, index: str, col: str) -> str:
        n_rows = "n_rows" if table.op == "data" else table.rows
        return self.layout[table].at(f"clamped({index}, {n_rows})", col)


def _several_cells(cols: int, body: list[str], writes: list[tuple[str, str, str]]) -> list[str]:
    """Any write may alias any load, so only loads that precede the writes can wait together."""

    def each(lines: list[str]) -> list[str]:
        cell = "const int cell = base + u * THREADS;"
        guarded = braced(f"if (cell < rows * {cols})", [position(cols), *lines])
        return [
            "#pragma unroll",
            *braced(f"for (int u = 0; u < {CELLS_AT_ONCE}; ++u)", [cell, *guarded]),
        ]

    lines = [f"{c_type} w{n}[{CELLS_AT_ONCE}] = {{}};" for n, (c_type, _, _) in enumerate(writes)]
    lines += each([*body, *(f"w{n}[u] = {value};" for n, (_, _, value) in enumerate(writes))])
    lines += each([f"{place} = w{n}[u];" for n, (_, place, _) in enumerate(writes)])
    step = f"base += {CELLS_AT_ONCE} * THREADS"
    return braced(f"for (int base = thread(); base < rows * {cols}; {step})", lines)


def _merge(reduction: str, dtype: str) -> str:
    return f"[]({C_TYPES[dtype]} x, {C_TYPES[dtype]} y) {{ return {REDUCTIONS[reduction]}(x, y); }}"
