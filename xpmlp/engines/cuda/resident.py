"""The kernel that takes a small network through many steps, within one thread block."""

from xpmlp.compiler.storage import round_up
from xpmlp.engines.cuda.blocks import Launch, kernel_lines, stage_lines
from xpmlp.engines.cuda.partition import ALIGNMENT
from xpmlp.engines.cuda.statements import Writer
from xpmlp.engines.cuda.text import braced


def resident_kernel(writer: Writer) -> tuple[Launch, list[str]]:
    """The arena spends the whole launch in shared memory, and barriers stand between phases."""
    cuts, size = writer.partition.cuts, writer.layout.arena_bytes
    start = round_up(max(cut.shared_bytes for cut in cuts.values()), ALIGNMENT)
    step = ["const Step step(index, n_rows, batch_size);"]
    for stage in cuts:
        step += braced("", stage_lines(writer, stage, "0"))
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
    launch = Launch("resident", 1, start + size)
    return launch, kernel_lines(launch, "memory", writer.layout, body)
