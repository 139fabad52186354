"""A plan as text."""

from xpmlp.compiler.graph import BATCH, Node
from xpmlp.compiler.plan import Kernel, Plan, loop_shape


def describe(plan: Plan) -> str:
    lines = []
    for number, phase in enumerate(plan.phases, 1):
        lines.append(f"phase {number}")
        for stage in phase:
            lines.append(f"  over {'the batch' if stage.rows is BATCH else f'{stage.rows} rows'}")
            lines += [f"    {_kernel(kernel)}" for kernel in stage.kernels]
    return "\n".join(lines)


def _kernel(kernel: Kernel) -> str:
    rows, cols = loop_shape(kernel[0]) or kernel[0].shape
    shape = f"{'batch' if rows is BATCH else rows} x {cols}"
    steps = [_step(node) for node in kernel if node.op != "store"]
    steps = steps if len(steps) <= 16 else [*steps[:14], f"and {len(steps) - 14} more"]
    written = ", ".join(node.attr.name for node in kernel if node.op == "store")
    return f"{shape:14}{' '.join(steps)}{f' -> {written}' if written else ''}"


def _step(node: Node) -> str:
    names = [arg.attr for arg in node.args if arg.op in ("state", "data")]
    return (
        node.op
        + (f"({', '.join(names)})" if names else "")
        + " of bfloat16" * (len(node.args) > 1 and node.args[0].dtype == "bfloat16")
        + (f" in {node.chunks} chunks" if node.chunks else "")
    )
