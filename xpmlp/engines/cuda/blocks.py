"""The C that takes one thread block through a stage, and the head of a kernel."""

from typing import NamedTuple

from xpmlp.compiler.plan import Stage
from xpmlp.engines.cuda.layout import Layout
from xpmlp.engines.cuda.statements import Writer
from xpmlp.engines.cuda.text import braced, extent


class Launch(NamedTuple):
    """A kernel's launch, with the arena, `Layout.outside`, the rows, the batch size and a count.

    The count is of steps to take if it is resident, and otherwise of those since `count_steps`.
    """

    name: str
    n_blocks: int
    shared_bytes: int


def stage_lines(writer: Writer, stage: Stage, unit: str) -> list[str]:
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


def kernel_lines(launch: Launch, arena: str, layout: Layout, body: list[str]) -> list[str]:
    pointers = [arena, *(f"outside{i}" for i in range(len(layout.outside)))]
    parameters = [f"char* {name}" for name in pointers] + ["i64 n_rows, i64 batch_size, i64 steps"]
    head = f'extern "C" __global__ void __launch_bounds__(THREADS, 1) {launch.name}'
    shared = ["extern __shared__ u64 shared_words[];", "char* const shared = (char*)shared_words;"]
    return ["", *braced(f"{head}({', '.join(parameters)})", [*shared, *body])]
