"""When `backend="auto"` takes a fit on host data to a GPU."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from xpmlp.arrays import Array
from xpmlp.backend import NUMPY
from xpmlp.data.windows import room_on
from xpmlp.engines import Launcher
from xpmlp.forks import import_late
from xpmlp.maths.contracts import is_ours
from xpmlp.maths.layout import leaves
from xpmlp.maths.network import Network
from xpmlp.training.steps import Train

LEAST_FLOPS, LEAST_FLOPS_A_STEP = 1e13, 1e9
"""Twenty seconds and two milliseconds of two fast cores: far above a card's cost to start."""


def launcher_for(
    setting: Any, launcher: Launcher, step: Train, x: Array, batch_size: int, epochs: int
) -> Launcher:
    """`launcher`, or one for a GPU if the backend's `setting` leaves that open and it would pay."""
    network = step.network
    if setting != "auto" or not isinstance(x, np.ndarray) or x.ndim != 2:
        return launcher
    flops, batch_size = 6 * network.layout.size, min(batch_size, len(x))
    if flops * len(x) * epochs < LEAST_FLOPS or flops * batch_size < LEAST_FLOPS_A_STEP:
        return launcher
    is_open = launcher.backend is NUMPY and not os.environ.get("XPMLP_BACKEND")
    if not (is_open and launcher.engine != "reference" and _suits_a_card(step)):
        return launcher
    card = import_late("xpmlp.engines.check").working_gpu()
    needed = 2 * x.nbytes + 64 * network.layout.size + 16 * batch_size * sum(network.layout.sizes)
    return replace(launcher, backend=card) if card and needed < room_on(card) else launcher


def _suits_a_card(step: Train) -> bool:
    """A user's formula may be written for NumPy alone, and many cards are slow in float64."""
    network: Network = step.network
    layers = [layer for layer, _ in leaves(network.layers, network.layout.root)]
    formulas = [*layers, *(getattr(layer, "activation", None) for layer in layers)]
    formulas += network.output, network.loss, step.optimizer, step.schedule
    formulas.append(getattr(step.schedule, "then", None))
    return network.dtype == "float32" and all(x is None or is_ours(x) for x in formulas)
