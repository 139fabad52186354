"""The C for operations that choose where to read or write: views, gathers, ranks, sparse rows."""

from collections.abc import Callable

from xpmlp.compiler.graph import REDUCTIONS, Node, View
from xpmlp.engines.cuda.layout import C_TYPES, Layout
from xpmlp.engines.cuda.operations import neutral_in_c
from xpmlp.engines.cuda.partition import MASK_BYTES, Cut
from xpmlp.engines.cuda.schemes import run_length
from xpmlp.engines.cuda.text import braced, each_cell, extent

Cells = Callable[[str, str], str]
"""Gives the C for a cell of a buffer, from that for its row and its column."""


def copy_lines(to: Cells, source: Cells, node: Node, rows: str = "rows") -> list[str]:
    """Copy `node` from one aligned buffer to another."""
    run = run_length(node)
    line = f"run_from<1, {run}>({to('i', 'j')}) = run_from<1, {run}>({source('i', 'j')});"
    return each_cell(node.cols, [line], run, rows)


def _transpose(node: Node, layout: Layout, cut: Cut) -> list[str]:
    return _fill(node, layout, layout[node.args[0]].at("j", "first + i"))


def _columns(node: Node, layout: Layout, cut: Cut) -> list[str]:
    lines, start = [], 0
    for source, view in zip(node.args, node.attr, strict=True):
        to, value = (
            layout[node].in_block("i", f"{start} + j"),
            layout[source].in_block("i", _at(view)),
        )
        lines += each_cell(view.size, [f"{to} = {value};"])
        start += view.size
    return lines


def _groups(node: Node, layout: Layout, cut: Cut) -> list[str]:
    reduction, view, length, stride = node.attr
    term = layout[node.args[0]].in_block("i", f"{_at(view)} + k * {stride}")
    lines = [
        f"{C_TYPES[node.dtype]} total = {neutral_in_c(reduction, node.dtype)};",
        f"for (int k = 0; k < {length}; ++k) total = {REDUCTIONS[reduction]}({term}, total);",
    ]
    return _fill(node, layout, "total", lines)


def _reshape(node: Node, layout: Layout, cut: Cut) -> list[str]:
    """What is read whole is in the arena, where rows lie end to end."""
    return _fill(node, layout, layout[node.args[0]].at("0", f"i64(first + i) * {node.cols} + j"))


def _lookup(node: Node, layout: Layout, cut: Cut) -> list[str]:
    table, ids = node.args
    row = f"clamped({layout[ids].in_block('i', f'j / {table.cols}')}, {table.rows})"
    return _fill(node, layout, layout[table].at(row, f"j % {table.cols}"))


def _pick(node: Node, layout: Layout, cut: Cut) -> list[str]:
    source, ids = node.args
    col, buffer = f"clamped({layout[ids].in_block('i', 'j')}, {source.cols})", layout[source]
    return _fill(node, layout, buffer.at("0", col) if node.whole else buffer.in_block("i", col))


def _ranked(node: Node, layout: Layout, cut: Cut) -> list[str]:
    """A warp takes each row."""
    (source,), c_type = node.args, C_TYPES[node.dtype]
    read = f"[&](int j) {{ return {layout[source].in_block('i', 'j')}; }}"
    k = source.cols - node.attr
    lines = [
        f"const {c_type} found = kth_largest<{c_type}>({source.cols}, {k}, {read});",
        f"if (thread() % 32 == 0) {layout[node].in_block('i', '0')} = found;",
    ]
    return braced("for (int i = thread() / 32; i < rows; i += THREADS / 32)", lines)


def _segment_sum(node: Node, layout: Layout, cut: Cut) -> list[str]:
    values, ids = node.args
    row = f"u64({layout[ids].at('0', 'k')}) - first"
    term = layout[values].at("0", f"k * {node.cols} + j")
    visit = [f"const int i = {row};", _add_to_row(node, layout, term)]
    n_ids = f"i64({extent(ids.rows)}) * {ids.cols}"
    return _sum_of_chosen(node, layout, cut, n_ids, [f"return {row} < rows;"], visit)


def _sparse(node: Node, layout: Layout, cut: Cut) -> list[str]:
    """A thread for each number of the result, which adds its terms in their stored order."""
    if node.attr:
        return _sparse_transposed(node, layout, cut)
    start, stop, columns, values, dense = (layout[arg] for arg in node.args)
    head = f"i64 entry = {start.in_block('i', '0')}; entry < {stop.in_block('i', '0')}; ++entry"
    term = f"{values.at('entry', '0')} * {dense.at(columns.at('entry', '0'), 'j')}"
    lines = [f"{C_TYPES[node.dtype]} total = 0;", *braced(f"for ({head})", [f"total += {term};"])]
    return _fill(node, layout, "total", lines)


def _sparse_transposed(node: Node, layout: Layout, cut: Cut) -> list[str]:
    """One search of each sparse row finds its entries that fall in the block's rows."""
    start, stop, columns, values, dense = (layout[arg] for arg in node.args)
    found = f"((i64*)(shared + {cut.exchange + MASK_BYTES}))[u64(k) % THREADS]"
    edges, column = f"{start.at('k', '0')}, {stop.at('k', '0')}", columns.at("entry", "0")
    is_inside = f"entry < {stop.at('k', '0')} && {column} - first < rows"
    search = [
        f"const i64 entry = {found} = first_from(&{columns.at('0', '0')}, {edges}, first);",
        f"return {is_inside};",
    ]
    term = f"{values.at('entry', '0')} * {dense.at('k', 'j')}"
    add = [f"const int i = {column} - first;", _add_to_row(node, layout, term)]
    visit = braced(f"for (i64 entry = {found}; {is_inside}; ++entry)", add)
    return _sum_of_chosen(node, layout, cut, "step.size", search, visit)


def _sum_of_chosen(
    node: Node, layout: Layout, cut: Cut, n: str, chosen: list[str], visit: list[str]
) -> list[str]:
    """Start `node` from zero, and `visit` in turn each k below `n` that is `chosen`."""
    return [
        *_fill(node, layout, "0"),
        f"each_chosen({n},",
        *braced("[&](i64 k)", chosen),
        *braced(", [&](i64 k)", visit),
        f", (unsigned*)(shared + {cut.exchange}));",
    ]


def _add_to_row(node: Node, layout: Layout, term: str) -> str:
    add = f"{layout[node].in_block('i', 'j')} += {term};"
    return f"each_own_cell(i, {node.cols}, [&](int j) {{ {add} }});"


def _fill(node: Node, layout: Layout, value: str, before: list[str] | None = None) -> list[str]:
    return each_cell(node.cols, [*(before or []), f"{layout[node].in_block('i', 'j')} = {value};"])


def _at(view: View) -> str:
    """C source for the column of the viewed array that holds the view's column `j`."""
    terms, size = [str(view.start)], view.size
    for length, stride in view.axes:
        size //= length
        terms.append(f"j / {size} % {length} * {stride}")
    return " + ".join(terms)


MOVES: dict[str, Callable[[Node, Layout, Cut], list[str]]] = {
    "columns": _columns,
    "groups": _groups,
    "lookup": _lookup,
    "pick": _pick,
    "ranked": _ranked,
    "reshape": _reshape,
    "segment_sum": _segment_sum,
    "sparse": _sparse,
    "transpose": _transpose,
}
