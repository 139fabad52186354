"""The source of a whole plan: a kernel for each phase, or one resident for many steps."""

from dataclasses import dataclass
from importlib.resources import files

from xpmlp.compiler.graph import Node
from xpmlp.compiler.plan import Stage
from xpmlp.engines.cuda.blocks import Launch, kernel_lines, stage_lines
from xpmlp.engines.cuda.layout import Layout
from xpmlp.engines.cuda.partition import Partition, is_library
from xpmlp.engines.cuda.resident import resident_kernel
from xpmlp.engines.cuda.statements import Writer
from xpmlp.engines.cuda.text import braced
from xpmlp.engines.cuda.tiling import THREADS, Panels


@dataclass(frozen=True)
class Source:
    text: str
    sequence: tuple[Launch | Node, ...]
    """One step: launches, and "library" nodes."""


def write_source(partition: Partition, layout: Layout) -> Source:
    writer = Writer(partition, layout)
    lines = [f"#define THREADS {THREADS}", *_headers(partition)]
    sequence: list[Launch | Node] = []
    if partition.resident:
        launch, kernel = resident_kernel(writer)
        return Source("\n".join(lines + kernel), (launch,))
    for number, phase in enumerate(partition.phases):
        sequence += [stage.nodes[0] for stage in phase if is_library(stage)]
        if stages := [stage for stage in phase if not is_library(stage)]:
            launch, body = _phase(writer, f"phase{number}", stages)
            lines += kernel_lines(launch, "arena", layout, body)
            sequence.append(launch)
    return Source("\n".join(lines), tuple(sequence))


def _headers(partition: Partition) -> list[str]:
    names = ["prelude.cuh", "contract.cuh"]
    schemes = (scheme for cut in partition.cuts.values() for scheme in cut.schemes.values())
    if any(isinstance(scheme.tiling, Panels) for scheme in schemes):
        names.append("tensor_cores.cuh")
    return [(files(__package__) / name).read_text("utf-8") for name in names]


def _phase(writer: Writer, name: str, stages: list[Stage]) -> tuple[Launch, list[str]]:
    """Each stage has a run of the grid's blocks."""
    cuts = writer.partition.cuts
    body, n_blocks = ["const Step step(*(const i64*)arena + steps, n_rows, batch_size);"], 0
    for stage in stages:
        lines = stage_lines(writer, stage, f"blockIdx.x - {n_blocks}")
        n_blocks += cuts[stage].n_blocks
        body += braced(f"if (blockIdx.x < {n_blocks})", [*lines, "return;"])
    return Launch(name, n_blocks, max(cuts[stage].shared_bytes for stage in stages)), body
