"""Keeping work within memory: refusing what cannot fit, and choosing batches that do."""

import numpy as np

from xpmlp.arrays import Array
from xpmlp.machine import memory_bytes
from xpmlp.maths.network import Network
from xpmlp.sparse import SciPySparse

MOST_ROWS, MOST_PRODUCTS, MOST_CELLS = 2**16, 2**31, 2**23


def check_model_fits(network: Network) -> None:
    # Weights are drawn in float64, a layer at a time, and then converted.
    needed = network.layout.size * (np.dtype(network.dtype).itemsize + 8)
    what = f"sizes={list(network.layout.sizes)}, with {network.layout.size:,} parameters,"
    _check(needed, what, "Use narrower layers.")


def check_training_fits(network: Network, n_slots: int, batch_size: int) -> None:
    size, itemsize = network.layout.size, np.dtype(network.dtype).itemsize
    # The state before the fit is kept in case it diverges, beside the run's and the result.
    state = 3 * (1 + n_slots) * size * itemsize
    needed = state + 2 * batch_size * sum(network.layout.sizes[1:]) * itemsize
    _check(state, f"Training {size:,} parameters", "Use narrower layers, or plain SGD.")
    _check(needed, f"Training with batch_size={batch_size}", "Pass a smaller batch_size.")


def _check(needed: int, what: str, cure: str) -> None:
    if needed > memory_bytes():
        raise MemoryError(
            f"{what} needs about {needed / 2**30:,.1f} GiB, but this process may use "
            f"{memory_bytes() / 2**30:,.1f} GiB. {cure}"
        )


def rows_per_step(network: Network, x: Array) -> int:
    """A batch size for running `network` over `x` without training it.

    It is large enough to hide the cost of a step, and small enough to bound its time and memory.
    """
    n_rows, sizes, products = max(x.shape[0], 1), network.layout.sizes, network.layout.size
    if isinstance(x, SciPySparse):
        products -= int(sizes[1] * (sizes[0] - x.entries / n_rows))
        sizes = sizes[1:]
    rows = min(MOST_ROWS, MOST_PRODUCTS // products, MOST_CELLS // max(sizes))
    # Rounding up lets calls on a similar number of rows share one compiled plan.
    return int(min(max(rows, 32), 1 << (n_rows - 1).bit_length()))
