"""Running a network over data without training it."""

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY
from xpmlp.engines import Launcher
from xpmlp.engines.interface import DOUBT, Job, Program
from xpmlp.maths.network import Network
from xpmlp.sparse import SciPySparse
from xpmlp.training import checks
from xpmlp.training.calls import Calls, key_of
from xpmlp.training.pacing import Pacer
from xpmlp.training.programs import Evaluate, Hidden, InputGradients, Predict

# Batches are large enough to hide the cost of a step, and small enough to bound time and memory.
MOST_ROWS = 2**16
MOST_PRODUCTS = 2**31
MOST_CELLS = 2**23
FEW_ROWS = 1000
"""For more, it pays to copy the weights into the engine's own layout."""


def predict(network: Network, parameters: Arrays, x: Array, launcher: Launcher) -> Array:
    if not x.shape[0]:
        return _no_rows(network.n_outputs, network, launcher)
    return _results(_job(Predict(network), network, parameters, {"x": x}), launcher)["a"]


def predict_for_user(
    network: Network, parameters: Arrays, x: Array, launcher: Launcher, calls: Calls
) -> Array:
    """The same for an `x` that has not been checked, by the quickest way for its size."""
    floats = launcher.backend is NUMPY and type(x) is np.ndarray and x.dtype.kind == "f"
    if floats and x.shape[:1] > (FEW_ROWS,):
        return _predict_and_then_check(network, parameters, x, launcher)
    x = checks.inputs(network, launcher.backend, x)
    if x.shape[0] <= FEW_ROWS:
        key, program = key_of("predict", network, x), Predict(network, unchecked="everything")
        if results := calls.compiled(key, program, {"x": x}, parameters, launcher):
            return results[0]
    return predict(network, parameters, x, launcher)


def _predict_and_then_check(
    network: Network, parameters: Arrays, x: Array, launcher: Launcher
) -> Array:
    """Looking for NaN beforehand would take as long as a narrow network does."""
    checks.check_features(network, "x", x)
    data = {"x": checks.numeric("x", x, NUMPY)}
    job = _job(Predict(network, unchecked="x"), network, parameters, data)
    (run, _), scanned = launcher.start(job), False
    for logs in Pacer(job, run).advance(1):
        if not scanned and (scanned := logs[DOUBT].any()):
            checks.inputs(network, NUMPY, x)
    return run.results()["a"]


def hidden_activations(
    network: Network, parameters: Arrays, x: Array, launcher: Launcher
) -> list[Array]:
    widths = network.sizes[1:-1]
    if not x.shape[0] or not widths:
        return [_no_rows(width, network, launcher) for width in widths]
    results = _results(_job(Hidden(network), network, parameters, {"x": x}), launcher)
    return [results[str(i)] for i in range(len(widths))]


def evaluate(
    network: Network, parameters: Arrays, data: Arrays, launcher: Launcher
) -> dict[str, float]:
    """The mean loss, and accuracy if there is one. Sample weights must have a mean of 1."""
    job = _job(Evaluate(network), network, parameters, data)
    run, _ = launcher.start(job)
    *_, (_, means) = Pacer(job, run).means(1)
    return {name: mean for name, [mean] in means.items()}


def input_gradients(
    network: Network, parameters: Arrays, data: Arrays, output: int | None, launcher: Launcher
) -> Array:
    if not data["x"].shape[0]:
        return _no_rows(network.n_inputs, network, launcher)
    job = _job(InputGradients(network, output), network, parameters, data)
    return _results(job, launcher)["dx"]


def _results(job: Job, launcher: Launcher) -> Arrays:
    run, _ = launcher.start(job)
    if job.n_rows <= job.batch_size:
        run.advance(1)
    else:
        for _logs in Pacer(job, run).advance(1):
            pass
    return run.results()


def _job(program: Program, network: Network, parameters: Arrays, data: Arrays) -> Job:
    n_rows, sizes, products = data["x"].shape[0], network.sizes, network.size
    if isinstance(data["x"], SciPySparse):
        products -= int(sizes[1] * (sizes[0] - data["x"].entries / n_rows))
        sizes = sizes[1:]
    rows = min(MOST_ROWS, MOST_PRODUCTS // products, MOST_CELLS // max(sizes))
    # Rounding up lets calls on a similar number of rows share one compiled plan.
    size = min(max(rows, 32), 1 << (n_rows - 1).bit_length())
    return Job(program, data, parameters, n_rows, size, network.is_built_in)


def _no_rows(width: int, network: Network, launcher: Launcher) -> Array:
    return launcher.backend.asarray(np.empty((0, width), network.dtype))
