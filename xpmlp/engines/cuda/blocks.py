"""The C that takes one thread block through a stage, and the head of a kernel."""

from dataclasses import replace
from typing import NamedTuple

from xpmlp.compiler.plan import Kernel, Stage
from xpmlp.engines.cuda.layout import Layout
from xpmlp.engines.cuda.methods import is_split
from xpmlp.engines.cuda.moves import copy_lines
from xpmlp.engines.cuda.partition import EXCHANGE_ALIGNMENT, Cut
from xpmlp.engines.cuda.statements import Writer
from xpmlp.engines.cuda.text import braced, extent

BARRIER = "__syncthreads();"


class Launch(NamedTuple):
    """A kernel's launch. Its arguments are a table of calls, and a number to add to their `steps`.

    A graph freezes its launches' arguments, but not what those point to. And with a row of the
    table for each `blockIdx.z`, one launch serves many runs. A row has:

        the arena, `Layout.outside`, the numbers of picked rows, n_rows, batch_size, steps

    A resident kernel takes that many steps. Any other adds them to the arena's count.
    """

    name: str
    n_blocks: int
    shared_bytes: int


def stage_lines(writer: Writer, stage: Stage, unit: str) -> list[str]:
    """`unit` is the C for the thread block's number among those of the stage."""
    cut = writer.partition.cuts[stage]
    lines = _private_lines(writer, stage, cut)
    if cut.parts > 1:
        lines.append(f"const int part = ({unit}) % {cut.parts};")
        unit = f"({unit}) / {cut.parts}"
    head = "if (const int first = begin; first < end)"
    if cut.block < cut.share:
        head = f"for (int first = begin; first < end; first += {cut.block})"
    inner = replace(writer, layout=writer.layout.within(cut))
    body = [x for kernel in cut.kernels for x in _in_parts(inner, kernel, cut, writer.layout)]
    return [
        *lines,
        f"const int unit = {unit}, begin = unit * {cut.share};",
        f"const int end = minimum<i64>(i64(begin) + {cut.share}, {extent(stage.rows)});",
        *braced(head, [f"const int rows = minimum(end - first, {cut.block});", *body]),
    ]


def _private_lines(writer: Writer, stage: Stage, cut: Cut) -> list[str]:
    """The scalars that each thread block of a stage computes for itself."""
    firsts = (first for first, user in writer.partition.private.items() if user is stage)
    body = [x for s in firsts for k in s.kernels for x in (*writer.statement(k, cut), BARRIER)]
    return braced("", ["[[maybe_unused]] const int first = 0, rows = 1;", *body]) if body else []


def _in_parts(writer: Writer, kernel: Kernel, cut: Cut, outer: Layout) -> list[str]:
    """A kernel, for those that run it among the thread blocks that have the same rows."""
    lines = [*writer.statement(kernel, cut), BARRIER]
    if cut.parts == 1 or is_split(kernel[0]):
        return lines
    if kernel[0] not in cut.repeated:
        return braced("if (part == 0)", lines)
    copies = [
        line
        for node in kernel
        if node in writer.partition.plan.shared
        for line in copy_lines(outer[node].in_block, writer.layout[node].in_block, node)
    ]
    return lines + braced("if (part == 0)", [*copies, BARRIER]) if copies else lines


def kernel_lines(launch: Launch, arena: str, layout: Layout, body: list[str]) -> list[str]:
    names = [arena, *(f"outside{i}" for i in range(len(layout.outside)))]
    n, pointer = len(names), "__cvta_global_to_generic(call[{}])".format
    rows = f"PickedRows n_rows{{(const i64*){pointer(n)}, call[{n + 1}]}}"
    head = f'extern "C" __global__ void __launch_bounds__(THREADS, 2) {launch.name}'
    start = [
        f"const i64* const call = calls + blockIdx.z * {n + 4};",
        *(f"char* const {name} = (char*){pointer(i)};" for i, name in enumerate(names)),
        f"const {rows if layout.is_picked else f'i64 n_rows = call[{n + 1}]'};",
        f"const i64 batch_size = call[{n + 2}], steps = call[{n + 3}] + more_steps;",
        f"extern __shared__ __align__({EXCHANGE_ALIGNMENT}) u64 shared_words[];",
        "[[maybe_unused]] char* const shared = (char*)shared_words;",
    ]
    return ["", *braced(f"{head}(const i64* __restrict__ calls, i64 more_steps)", [*start, *body])]
