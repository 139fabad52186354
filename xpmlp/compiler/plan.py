"""From a graph to a plan: what is fused, what can run side by side, and where workers must meet.

A plan is a list of **phases**, with a barrier after each. A phase is a set of independent
**stages**. A stage is a list of **kernels** that a block of rows can go through alone. A kernel
is one product or other such operation, or elementwise nodes that share a loop.

Everything runs as late as it can. That puts elementwise work in the kernel that uses it, and
every write of the state in the last phase, so a step that is given up earlier changes nothing.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from itertools import groupby
from typing import Any

from xpmlp.compiler.graph import BATCH, LEAVES, REDUCTIONS, Extent, Node, in_order, readers

Kernel = tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Stage:
    rows: Extent
    kernels: tuple[Kernel, ...]

    @property
    def nodes(self) -> list[Node]:
        return [node for kernel in self.kernels for node in kernel]

    def chunk_rows(self, batch_size: int) -> int:
        """The rows in a chunk, for the stage's nodes that go by chunks, or 0 if none does."""
        return next((node.chunk_rows(batch_size) for node in self.nodes if node.chunks), 0)


@dataclass(frozen=True)
class Plan:
    phases: tuple[tuple[Stage, ...], ...]
    shared: frozenset[Node]
    """Nodes that a later phase reads, so that all their rows must be kept."""
    local: frozenset[Node]
    """Other nodes that are written to memory. One block of their rows is enough."""

    def movable(self) -> dict[Stage, Stage]:
        """Stages that every worker could repeat for itself, just before the one stage that uses
        them: they read only leaves, and none that is overwritten in that stage's phase."""
        phase_of = {stage: phase for phase in self.phases for stage in phase}
        users: dict[Node, set[Stage]] = defaultdict(set)
        for stage in phase_of:
            for arg in (arg for node in stage.nodes for arg in node.args):
                users[arg].add(stage)
        found = {}
        for stage in phase_of:
            nodes = set(stage.nodes)
            read = {arg for node in nodes for arg in node.args} - nodes
            others = {user for node in nodes for user in users[node]} - {stage}
            if len(others) == 1 and all(n.op in LEAVES for n in read) and not _stored([stage]):
                (user,) = others
                if not _stored(phase_of[user]) & {n.attr for n in read if n.op == "state"}:
                    found[stage] = user
        return found


def _stored(stages: Iterable[Stage]) -> set[str]:
    return {node.attr.name for stage in stages for node in stage.nodes if node.op == "store"}


class Link(Enum):
    """How closely a node can follow one that must come before it."""

    SAME_LOOP = auto()
    SAME_BLOCK = auto()
    AFTER_BARRIER = auto()


Links = dict[Node, list[tuple[Node, Link]]]


def make_plan(stores: list[Node]) -> Plan:
    everything = in_order(stores)
    users = readers(everything)
    # With the stores last, a kernel reads all that it needs of the state before it writes any.
    nodes = [n for n in everything if n.op not in LEAVES and n.op != "store"] + stores
    followers = _followers(nodes, users)
    phase = _phases(nodes, followers)
    near = {n: [(f, link) for f, link in followers[n] if phase[f] == phase[n]] for n in nodes}
    depth = _depths(nodes, near)

    fused = [(n, f) for n in nodes for f, link in near[n] if _fuses(link, depth[n], depth[f])]
    kernel_of = _components(nodes, [*fused, *_side_by_side(users, phase, depth)])
    stage_of = _components(nodes, [(n, f) for n in nodes for f, _ in near[n]])
    phases = []
    for members in _grouped(nodes, phase, in_turn=True):
        # Whatever runs over the batch goes together, related or not.
        parts = _grouped(members, {n: n.span is BATCH or stage_of[n] for n in members})
        phases.append(tuple(_stage(part, depth, kernel_of) for part in parts))

    shared = {n for n in nodes if any(phase[user] != phase[n] for user in users[n])}
    written = {n for n in nodes if any(kernel_of[u] is not kernel_of[n] for u in users[n])}
    return Plan(tuple(phases), frozenset(shared), frozenset(written - shared))


def loop_shape(node: Node) -> tuple[Extent, int] | None:
    """The rows and columns of the elementwise loop that `node` runs in, if it runs in one."""
    if node.op in REDUCTIONS:
        return node.args[0].shape
    return node.shape if node.itemwise or node.op == "store" else None


def _followers(nodes: list[Node], users: Mapping[Node, list[Node]]) -> Links:
    followers: Links = {n: [(user, _link(n, user)) for user in users[n]] for n in nodes}
    old = {n.attr: n for n in users if n.op == "state"}
    for store in nodes:
        if store.op == "store" and store.attr.name in old:
            # State is updated in place, so its write also follows all who read the old value.
            state = old[store.attr.name]
            for reader in users[state]:
                whole = _needs_whole(reader, state)
                link = Link.AFTER_BARRIER if whole else _link(reader, store)
                followers[reader].append((store, link))
    return followers


def _needs_whole(node: Node, arg: Node) -> bool:
    return any(node.args[i] is arg for i in node.whole)


def _link(first: Node, then: Node) -> Link:
    if _needs_whole(then, first) or (first.across and first in then.args):
        return Link.AFTER_BARRIER
    return Link.SAME_LOOP if first.itemwise and first.shape == loop_shape(then) else Link.SAME_BLOCK


def _fuses(link: Link, first_depth: int, then_depth: int) -> bool:
    return link is Link.SAME_LOOP and first_depth == then_depth


def _phases(nodes: list[Node], followers: Links) -> dict[Node, int]:
    """Counted back from the last, which is 0.

    Each node goes as late as its followers allow, except that the batch takes as few phases as
    it can: all its nodes with the same number of batch reductions upstream go together. In a
    plain step that number is 0 for all. A mean over the batch raises it to 1 for those that use it.
    """
    reductions_before: dict[Node, int] = defaultdict(int)
    for node in nodes:
        for then, link in followers[node]:
            crosses = node.span is BATCH and link is Link.AFTER_BARRIER
            reductions_before[then] = max(
                reductions_before[then], reductions_before[node] + crosses
            )

    def turn(node: Node) -> tuple[int, bool]:
        return reductions_before[node], node.span is BATCH

    phase: dict[Node, int] = {}
    for (_, is_batch), group in groupby(sorted(nodes, key=turn)[::-1], key=turn):
        members = list(group)
        for node in members:
            limits = (phase[f] - (link is Link.AFTER_BARRIER) for f, link in followers[node])
            phase[node] = min(limits, default=0)
        if is_batch:
            phase |= dict.fromkeys(members, min(phase[node] for node in members))
    for node in nodes:  # A new array is written where it is computed, which saves a copy.
        is_new = node.op == "store" and node.attr.kind == "array" and node.args[0] in phase
        if is_new and _link(node.args[0], node) is not Link.AFTER_BARRIER:
            phase[node] = phase[node.args[0]]
    return phase


def _depths(nodes: list[Node], near: Links) -> dict[Node, int]:
    """The place of each node's kernel within its stage, counted back from the last."""
    depth: dict[Node, int] = {}
    for node in reversed(nodes):
        limits = (depth[f] - (link is Link.SAME_BLOCK) for f, link in near[node])
        depth[node] = min(limits, default=0)
    return depth


def _side_by_side(
    users: Mapping[Node, list[Node]], phase: dict[Node, int], depth: dict[Node, int]
) -> Iterator[tuple[Node, Node]]:
    """Loops of one shape, at one point, that read the same value: one loop reads it once."""
    for value, nodes in users.items():
        first: dict[Hashable, Node] = {}
        for node in nodes:
            if value.op not in LEAVES and node.span is BATCH and (shape := loop_shape(node)):
                yield node, first.setdefault((shape, phase[node], depth[node]), node)


def _stage(nodes: list[Node], depth: dict[Node, int], kernel_of: dict[Node, Node]) -> Stage:
    levels = _grouped(nodes, depth, in_turn=True)
    kernels = (tuple(kernel) for level in levels for kernel in _grouped(level, kernel_of))
    return Stage(nodes[0].span, tuple(kernels))


def _grouped(
    nodes: list[Node], keys: Mapping[Node, Any], *, in_turn: bool = False
) -> Iterator[list[Node]]:
    """The nodes of each key. `in_turn` gives the groups in the order of their keys."""
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    for node in nodes:
        groups[keys[node]].append(node)
    return (groups[key] for key in (sorted(groups) if in_turn else groups))  # type: ignore[type-var]


def _components(nodes: list[Node], pairs: Iterable[tuple[Node, Node]]) -> dict[Node, Node]:
    """For each node, one that stands for all those joined to it by `pairs`."""
    parent = {node: node for node in nodes}

    def root(node: Node) -> Node:
        while parent[node] is not node:
            parent[node] = node = parent[parent[node]]
        return node

    for first, second in pairs:
        parent[root(first)] = root(second)
    return {node: root(node) for node in nodes}
