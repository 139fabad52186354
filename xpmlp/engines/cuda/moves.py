"""The C for operations that choose where to read or write: views, gathers, segments and ranks."""

from collections.abc import Callable

from xpmlp.compiler.graph import REDUCTIONS, Node, View
from xpmlp.engines.cuda.layout import C_TYPES, Layout
from xpmlp.engines.cuda.operations import neutral_in_c
from xpmlp.engines.cuda.partition import Cut
from xpmlp.engines.cuda.text import braced, each_cell, extent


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
    term = layout[values].at("0", f"entry * {node.cols} + j")
    return [
        *_fill(node, layout, "0"),
        f"each_in_block(i64({extent(ids.rows)}) * {ids.cols}, rows, {node.cols},",
        f"    [&](i64 entry) {{ return u64({layout[ids].at('0', 'entry')}) - first; }},",
        f"    [&](i64 entry, int i, int j) {{ {layout[node].in_block('i', 'j')} += {term}; }},",
        f"    (unsigned*)(shared + {cut.exchange}));",
    ]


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
}
