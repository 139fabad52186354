"""From a program to a tape: the steps of the CPU compiler, in order."""

from dataclasses import dataclass
from functools import lru_cache

from xpmlp.compiler.graph import Node, in_order, rewrite
from xpmlp.compiler.plan import Plan, make_plan
from xpmlp.compiler.precision import round_operands
from xpmlp.compiler.trace import Input, Traced
from xpmlp.engines.cpu import jit
from xpmlp.engines.cpu.calls import Caller
from xpmlp.engines.cpu.driver import Help, Lead, Work
from xpmlp.engines.cpu.layout import Layout
from xpmlp.engines.cpu.methods import ChooseProducts, keep_last_phase_short, read_rows_in_turn
from xpmlp.engines.cpu.pairs import has_instructions, pair_operands
from xpmlp.engines.cpu.partition import Partition
from xpmlp.engines.cpu.tape import Tape, record
from xpmlp.engines.cpu.target import Target
from xpmlp.engines.cpu.traffic import split_sums


@dataclass(frozen=True, eq=False)
class Build:
    """A compiled program. Any number of runs can share it."""

    tape: Tape
    layout: Layout
    inputs: tuple[Input, ...]
    stores: list[Node]
    plan: Plan
    kernels: list[jit.Kernel]
    target: Target
    precision: str | None
    """What the operands of some products are rounded to, if any are."""
    n_shares: int
    cost: int
    """The cost of one step, in vector multiply-adds."""
    work: int
    lead: int
    help: int
    """The addresses of the driver's functions."""


@lru_cache(maxsize=128)
def build(
    traced: Traced, batch_size: int, n_threads: int, target: Target, precision: str | None = None
) -> Build:
    borrowed = frozenset(given.name for given in traced.inputs if given.kind == "borrowed")
    stores, choose = traced.stores, ChooseProducts(target, batch_size, borrowed)
    if rounds := precision == "bfloat16" and has_instructions(target):
        stores = round_operands(stores, choose.is_wide)
    stores = split_sums(rewrite(stores, choose), batch_size, target, borrowed)
    stores = pair_operands(stores) if rounds else stores
    stores = keep_last_phase_short(read_rows_in_turn(stores), batch_size, target)
    plan = make_plan(stores)
    partition = Partition(plan, target, batch_size, n_threads)

    nodes = in_order(stores)
    single = any(n.dtype == "float32" and n.op not in ("data", "take") for n in nodes)
    lanes = target.lanes("float32" if single else "float64")
    layout = Layout(partition, traced.inputs, lanes)
    caller = Caller(target, layout, plan.shared | plan.local, lanes, batch_size)
    calls = {stage: caller.calls(stage) for stage in partition.costs}

    driver: list[jit.Kernel] = [Work(), Lead(), Help()]
    kernels = list(dict.fromkeys(call.kernel for stage in calls.values() for call in stage))
    address = jit.addresses([*driver, *kernels], target)
    tape = record(partition.phases, calls, address)
    work, lead, help_ = (address[kernel] for kernel in driver)
    n_shares, cost = max(map(len, partition.phases)), sum(partition.costs.values())
    return Build(
        tape,
        layout,
        traced.inputs,
        stores,
        plan,
        kernels,
        target,
        precision if any(node.dtype == "bfloat16" for node in nodes) else None,
        n_shares,
        cost,
        work,
        lead,
        help_,
    )
