"""From a program to a tape: the steps of the CPU compiler, in order."""

from dataclasses import dataclass
from functools import lru_cache

from xpmlp.arrays import Array
from xpmlp.compiler.graph import BATCH, Node, by_chunks, in_order, rewrite
from xpmlp.compiler.plan import Stage, make_plan
from xpmlp.compiler.trace import Input, trace
from xpmlp.engines.cpu import jit
from xpmlp.engines.cpu.calls import Caller
from xpmlp.engines.cpu.driver import Help, Lead, Work
from xpmlp.engines.cpu.layout import Layout
from xpmlp.engines.cpu.methods import ChooseProducts, count_chunks
from xpmlp.engines.cpu.schedule import WORTH_SHARING_A_STEP, Scheduler
from xpmlp.engines.cpu.tape import Span, record
from xpmlp.engines.cpu.target import Target
from xpmlp.engines.interface import Program


@dataclass(frozen=True)
class Build:
    """A compiled program. It never changes, so any number of runs can share it."""

    tape: Array
    layout: Layout
    stores: list[Node]
    n_shares: int
    cost: int
    """Of one step, in vector multiply-adds."""
    work: int
    lead: int
    help: int
    """The addresses of the driver's functions."""


@lru_cache(maxsize=128)
def build(
    program: Program, inputs: tuple[Input, ...], batch_size: int, n_threads: int, target: Target
) -> Build:
    stores = trace(program, inputs)
    n_chunks = count_chunks(stores, batch_size)
    stores = rewrite(stores, ChooseProducts(target, batch_size))
    if n_chunks:
        stores = rewrite(stores, by_chunks)
    plan = make_plan(stores)

    scheduler = Scheduler(target, batch_size, n_chunks)
    cost = sum(scheduler.cost(stage) for stages in plan.phases for stage in stages)
    n_threads = n_threads if cost >= WORTH_SHARING_A_STEP else 1
    phases = [scheduler.shares(stages, n_threads) for stages in plan.phases]
    blocks: dict[Stage, int] = {}
    for piece in (piece for shares in phases for share in shares for piece in share):
        blocks[piece.stage] = max(blocks.get(piece.stage, 0), piece.block)

    single = any(n.dtype == "float32" and n.op not in ("data", "take") for n in in_order(stores))
    lanes = target.lanes("float32" if single else "float64")
    layout = Layout(plan, inputs, scheduler, blocks, lanes)
    caller = Caller(target, layout, plan.shared | plan.local, lanes, scheduler.chunk_rows)
    calls = {
        s: tuple(call for kernel in s.kernels for call in caller.calls(kernel)) for s in blocks
    }
    spans = [
        [
            [
                Span(p.start, p.stop, p.block, p.chunk, p.stage.rows is BATCH, calls[p.stage])
                for p in share
            ]
            for share in shares
        ]
        for shares in phases
    ]

    driver: list[jit.Kernel] = [Work(), Lead(), Help()]
    address = jit.addresses([*driver, *(c.kernel for cs in calls.values() for c in cs)], target)
    tape = record(spans, address)
    return Build(tape, layout, stores, max(map(len, phases)), cost, *(address[k] for k in driver))
