"""Counts that estimate the speed of the CUDA kernels, from the software card and from ptxas.

Run it as `.venv-cupy/bin/python -m tests.card -m benchmarks.counts`.
"""

from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np

import xpmlp
from benchmarks.workloads import Problem, Workload
from tests import card
from tests.cuda.builds import WORKLOADS, blocks_that_fit, built, launches_of, ptxas_log, registers
from xpmlp.engines.cuda import methods

CUDA = {"backend": "cupy", "engine": "compiled"}
DEPTHS = {"tf32": 8, "bfloat16": 16}
"""The terms that a warp's WMMA instruction adds to each of 16 by 16 results."""
CHUNKS = 16
_FIELD = WORKLOADS["field"]
_BATCH = _FIELD.batch_size // methods.MOST_CHUNKS * CHUNKS
FIELD = replace(_FIELD, rows=2 * _BATCH, batch_size=_BATCH)
"""`field` with the same rows in each block, but fewer blocks, so its update weighs more."""


def in_an_epoch(net: xpmlp.MLP, *data: object, **options: object) -> Counter:
    """The instructions that one more epoch adds to a fit."""
    fits = []
    for epochs in 1, 2:
        with card.counting() as counts:
            net.fit(*data, epochs=epochs, **options)
        fits.append(counts.instructions)
    return fits[1] - fits[0]


def in_a_step(workload: Workload, precision: str | None = None) -> Counter:
    problem = Problem(workload)
    net = problem.network(problem.start, **CUDA, precision=precision)
    epoch = in_an_epoch(net, problem.x, problem.y, batch_size=workload.batch_size)
    return Counter({kind: total // workload.steps for kind, total in epoch.items()})


def field_step(precision: str | None = None) -> Counter:
    with mock.patch.object(methods, "MOST_CHUNKS", CHUNKS):
        return in_a_step(FIELD, precision)


def sparse_step(features: int, units: int, rows: int, stored: int) -> int:
    """The instructions of a step of plain descent, on one batch with this many stored values."""
    from scipy.sparse import random_array

    x = random_array((rows, features), density=stored / rows / features, format="csr", rng=0)
    net = xpmlp.MLP([features, units], ["identity"], loss="squared_error", seed=0, **CUDA)
    options = {"optimizer": xpmlp.SGD(0.01), "batch_size": rows}
    return in_an_epoch(net, x, np.ones((rows, units), "float32"), **options).total()


def print_field(precision: str | None) -> None:
    counts, source = field_step(precision), built("field", precision=precision).source
    launch, log = launches_of(source)[0], ptxas_log(source, "sm_90")
    on_cores = counts["wmma.mma"] // 32 * 16 * 16 * DEPTHS.get(precision, 0)
    print(
        f"field, {precision or 'float32'}: {counts.total() / FIELD.batch_size:,.0f} instructions a "
        f"row, {counts['fma.f32'] / counts.total():.0%} of them multiply-adds; "
        f"{on_cores / (FIELD.flops // 2):.0%} of the products' work on tensor cores; "
        f"{registers(launch, log)} registers, {launch.shared_bytes:,} bytes of shared memory, "
        f"{blocks_that_fit(launch, log)} blocks a multiprocessor"
    )


def main() -> None:
    for precision in None, "tf32", "bfloat16":
        print_field(precision)
    for name in "deep", "mnist":
        blocks = [launch.n_blocks for launch in launches_of(built(name).source)]
        print(f"{name}: blocks in each launch {blocks}")
    for rows, stored in (64, 0), (64, 2000), (64, 4000), (256, 4000):
        total = sparse_step(4000, 64, rows, stored)
        print(f"sparse 4000-64, {rows} rows, {stored} stored values: {total:,} instructions")


if __name__ == "__main__":
    main()
