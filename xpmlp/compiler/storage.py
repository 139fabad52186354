"""Packing a stage's local values into little memory, using each place again as soon as it can."""

from collections import defaultdict
from collections.abc import Callable, Container
from typing import NamedTuple

from xpmlp.compiler.graph import Node
from xpmlp.compiler.plan import Kernel, Plan, Stage


class Packing(NamedTuple):
    offsets: dict[Node, int]
    aliases: dict[Node, Node]
    """For each local with no memory of its own, the shared node that is later computed over it."""
    size: int


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def pack_locals(
    stage: Stage, plan: Plan, size_of: Callable[[Node], int], *, alias: bool
) -> Packing:
    """Offsets for the locals of `stage`. With `alias`, one may use a shared node's memory."""
    last_read = {arg: kernel for kernel in stage.kernels for n in kernel for arg in n.args}
    overwriter = _overwriters(
        stage, plan.local, plan.local | plan.shared if alias else plan.local, last_read
    )
    offsets: dict[Node, int] = {}
    aliases: dict[Node, Node] = {}
    free: dict[int, list[int]] = defaultdict(list)
    top = 0
    for kernel in stage.kernels:
        for node in kernel:
            if node not in plan.local or node in offsets:
                continue
            chain = [node]
            while chain[-1] in overwriter:
                chain.append(overwriter[chain[-1]])
            if chain[-1] in plan.shared:
                aliases[node] = chain[-1]
                continue
            if not free[size := size_of(node)]:
                free[size].append(top)
                top += size
            offsets |= dict.fromkeys(chain, free[size].pop())
        for arg in dict.fromkeys(arg for node in kernel for arg in node.args):
            if arg in offsets and arg not in overwriter and last_read[arg] is kernel:
                free[size_of(arg)].append(offsets[arg])
    return Packing(offsets, aliases, top)


def _overwriters(
    stage: Stage, local: Container[Node], allowed: Container[Node], last_read: dict[Node, Kernel]
) -> dict[Node, Node]:
    """The node that takes the memory of each local: one of the last kernel to read that local."""
    overwriter: dict[Node, Node] = {}
    for kernel in stage.kernels:
        read = dict.fromkeys(arg for node in kernel for arg in node.args if arg not in kernel)
        dying = [arg for arg in read if arg in local and last_read[arg] is kernel]
        for node in (node for node in kernel if node.itemwise and node in allowed):
            alike = (n for n in dying if (n.shape, n.dtype) == (node.shape, node.dtype))
            if old := next((n for n in alike if n not in overwriter), None):
                overwriter[old] = node
    return overwriter
