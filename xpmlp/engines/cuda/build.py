"""From a program to CUDA source and a sequence of launches. None of this needs a GPU."""

from dataclasses import dataclass
from functools import lru_cache

from xpmlp.compiler.graph import Node, Untraceable, in_order, rewrite
from xpmlp.compiler.plan import Plan, make_plan
from xpmlp.compiler.precision import round_operands
from xpmlp.compiler.trace import Input, Traced
from xpmlp.engines.cuda.blocks import Launch
from xpmlp.engines.cuda.layout import Layout
from xpmlp.engines.cuda.methods import ChooseMethods, is_rounded
from xpmlp.engines.cuda.partition import Partition, is_small
from xpmlp.engines.cuda.source import Source, write_source

MOST_IN_A_DIMENSION = 2**30
"""Kernels count a matrix's rows and columns in 32 bits, though its cells in 64."""


@dataclass(frozen=True, eq=False)
class Build:
    source: Source
    layout: Layout
    stores: list[Node]
    plan: Plan
    resident: bool
    inputs: tuple[Input, ...]
    precision: str | None
    """What the operands of some products are rounded to, if any are."""


@lru_cache(maxsize=128)
def build(
    traced: Traced,
    batch_size: int,
    precision: str | None,
    shared_limit: int,
    picked: bool = False,
) -> Build:
    """`shared_limit` is the most shared memory that the card lets one thread block have.

    If the rows are `picked`, only the reading of them differs, so the results have the same bits.
    """
    stores, choose = traced.stores, ChooseMethods(batch_size, precision)
    if precision == "bfloat16":
        stores = round_operands(stores, choose.is_wide)
    stores = rewrite(stores, choose)
    nodes, plan = in_order(stores), make_plan(stores)
    sizes = [n for node in nodes for n in node.shape if isinstance(n, int)]
    if max(batch_size, *sizes) > MOST_IN_A_DIMENSION:
        raise Untraceable(f"a batch or a layer has more than {MOST_IN_A_DIMENSION:,} rows or units")
    used = precision if any(map(is_rounded, nodes)) else None

    def attempt(*, resident: bool) -> Build:
        partition = Partition(plan, batch_size, shared_limit, resident)
        layout = Layout(partition, traced.inputs, stores, picked)
        source = write_source(partition, layout)
        return Build(source, layout, stores, plan, resident, traced.inputs, used)

    if is_small(nodes, batch_size):
        built = attempt(resident=True)
        if all(
            x.shared_bytes <= shared_limit for x in built.source.sequence if isinstance(x, Launch)
        ):
            return built
    return attempt(resident=False)
