"""Running a network over data without training it."""

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.engines import Launcher
from xpmlp.engines.interface import Job, Program
from xpmlp.maths.network import Network
from xpmlp.training.pacing import Pacer
from xpmlp.training.programs import Evaluate, Predict

# Batches are large enough to hide the cost of a step, and small enough to bound time and memory.
MOST_ROWS = 2**16
MOST_PRODUCTS = 2**31
MOST_CELLS = 2**23


def predict(network: Network, values: Arrays, x: Array, launcher: Launcher) -> Array:
    if not x.shape[0]:
        return launcher.backend.asarray(np.empty((0, network.n_outputs), network.dtype))
    job = _job(Predict(network), network, values, {"x": x})
    run, _ = launcher.start(job)
    for _logs in Pacer(job, run).advance(1):
        pass
    return run.results()["a"]


def evaluate(network: Network, values: Arrays, data: Arrays, launcher: Launcher) -> float:
    job = _job(Evaluate(network), network, values, data)
    run, _ = launcher.start(job)
    *_, (_, [loss]) = Pacer(job, run).losses(1)
    return loss


def _job(program: Program, network: Network, values: Arrays, data: Arrays) -> Job:
    n_rows = data["x"].shape[0]
    widest = max(max(p.shape) for p in network.parameters)
    rows = min(MOST_ROWS, MOST_PRODUCTS // network.size, MOST_CELLS // widest)
    # Rounding up lets calls on a similar number of rows share one compiled plan.
    batch_size = min(max(rows, 32), 1 << (n_rows - 1).bit_length())
    return Job(
        program, data, {p.name: values[p.name] for p in network.parameters}, n_rows, batch_size
    )
