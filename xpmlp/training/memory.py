"""Refusing work that cannot fit, before the system ends the process for trying."""

import numpy as np

from xpmlp.machine import memory_bytes
from xpmlp.maths.network import Network


def check_model_fits(network: Network) -> None:
    # Weights are drawn in float64, a layer at a time, and then converted.
    needed = network.size * (np.dtype(network.dtype).itemsize + 8)
    _check(
        needed,
        f"sizes={list(network.sizes)}, with {network.size:,} parameters,",
        "Use narrower layers.",
    )


def check_training_fits(network: Network, n_slots: int, batch_size: int) -> None:
    itemsize = np.dtype(network.dtype).itemsize
    # The state before the fit is kept in case it diverges, beside the run's and the result.
    state = 3 * (1 + n_slots) * network.size * itemsize
    needed = state + 2 * batch_size * sum(network.sizes[1:]) * itemsize
    if needed > memory_bytes():
        _check(state, f"Training {network.size:,} parameters", "Use narrower layers, or plain SGD.")
        _check(needed, f"Training with batch_size={batch_size}", "Pass a smaller batch_size.")


def _check(needed: int, what: str, cure: str) -> None:
    if needed > memory_bytes():
        raise MemoryError(
            f"{what} needs about {needed / 2**30:,.1f} GiB, but this process may use "
            f"{memory_bytes() / 2**30:,.1f} GiB. {cure}"
        )
