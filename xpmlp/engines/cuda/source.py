"""The source of a whole plan: a kernel for each phase, or one resident for many steps."""

from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

from xpmlp.compiler.graph import Node
from xpmlp.compiler.plan import Stage
from xpmlp.compiler.storage import round_up
from xpmlp.engines.cuda.layout import Layout
from xpmlp.engines.cuda.partition import ALIGNMENT, Partition, is_library
from xpmlp.engines.cuda.statements import Writer
from xpmlp.engines.cuda.text import braced, extent
from xpmlp.engines.cuda.tiling import THREADS


class Launch(NamedTuple):
    """A kernel's launch, with the arena, `Layout.outside`, the rows, the batch size and a count.

    The count is of steps to take if it is resident, and otherwise of those since `count_steps`.
    """

    name: str
    n_blocks: int
    shared_bytes: int


@dataclass(frozen=True)
class Source:
    text: str
    sequence: tuple[Launch | Node, ...]
    """One step: launches, and "library" nodes."""


def write_source(partition: Partition, layout: Layout) -> Source:
    writer = Writer(partition, layout)
    lines = [f"#define THREADS {THREADS}", (files(__package__) / "prelude.cuh").read_text("utf-8")]
    sequence: list[Launch | Node] = []
    if partition.resident:
        launch, body = _resident(writer)
        return Source("\n".join(lines + _kernel(launch, "memory", layout, body)), (launch,))
    for number, phase in enumerate(partition.phases):
        sequence += [stage.nodes[0] for stage in phase if is_library(stage)]
        if stages := [stage for stage in phase if not is_library(stage)]:
            launch, body = _phase(writer, f"phase{number}", stages)
            lines += _kernel(launch, "arena", layout, body)
            sequence.append(launch)
    return Source("\n".join(lines), tuple(sequence))


def _phase(writer: Writer, name: str, stages: list[Stage]) -> tuple[Launch, list[str]]:
    """Each stage has a run of the grid's blocks."""
    cuts = writer.partition.cuts
    body, n_blocks = ["const Step step(*(const i64*)arena + steps, n_rows, batch_size);"], 0
    for stage in stages:
        lines = _stage(writer, stage, f"blockIdx.x - {n_blocks}")
        n_blocks += cuts[stage].n_blocks
        body += braced(f"if (blockIdx.x < {n_blocks})", [*lines, "return;"])
    return Launch(name, n_blocks, max(cuts[stage].shared_bytes for stage in stages)), body


def _resident(writer: Writer) -> tuple[Launch, list[str]]:
    """The arena spends the whole launch in shared memory, and barriers stand between phases."""
    cuts, size = writer.partition.cuts, writer.layout.arena_bytes
    start = round_up(max(cut.shared_bytes for cut in cuts.values()), ALIGNMENT)
    step = ["const Step step(index, n_rows, batch_size);"]
    for stage in cuts:
        step += braced("", _stage(writer, stage, "0"))
    body = [
        f"char* const arena = shared + {start};",
        f"copy(arena, memory, {size});",
        "const i64 done = *(const i64*)arena;",
        *braced("for (i64 index = done; index < done + steps; ++index)", step),
        "__syncthreads();",
        "if (threadIdx.x == 0) *(i64*)arena = done + steps;",
        "__syncthreads();",
        f"copy(memory, arena, {size});",
    ]
    return Launch("resident", 1, start + size), body


def _stage(writer: Writer, stage: Stage, unit: str) -> list[str]:
    partition, lines = writer.partition, []
    cut = partition.cuts[stage]

    def statements(of: Stage) -> list[str]:
        return [x for k in of.kernels for x in (*writer.statement(k, cut), "__syncthreads();")]

    for first, user in partition.private.items():
        if user is stage:
            lines += braced(
                "", ["[[maybe_unused]] const int first = 0, rows = 1;", *statements(first)]
            )
    head = "if (const int first = begin; first < end)"
    if cut.block < cut.share:
        head = f"for (int first = begin; first < end; first += {cut.block})"
    return [
        *lines,
        f"const int unit = {unit}, begin = unit * {cut.share};",
        f"const int end = minimum<i64>(i64(begin) + {cut.share}, {extent(stage.rows)});",
        *braced(head, [f"const int rows = minimum(end - first, {cut.block});", *statements(stage)]),
    ]


def _kernel(launch: Launch, arena: str, layout: Layout, body: list[str]) -> list[str]:
    pointers = [arena, *(f"outside{i}" for i in range(len(layout.outside)))]
    parameters = [f"char* {name}" for name in pointers] + ["i64 n_rows, i64 batch_size, i64 steps"]
    head = f'extern "C" __global__ void __launch_bounds__(THREADS, 1) {launch.name}'
    shared = ["extern __shared__ u64 shared_words[];", "char* const shared = (char*)shared_words;"]
    return ["", *braced(f"{head}({', '.join(parameters)})", [*shared, *body])]
