"""SciPy's L-BFGS, over any loss and gradient of a network's parameters."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, to_numpy
from xpmlp.extras import extra
from xpmlp.maths.network import Network
from xpmlp.training.limits import check_training_fits
from xpmlp.training.state import DivergenceError, check_converged


def minimise(
    network: Network,
    start: Arrays,
    loss_and_gradients: Callable[[Arrays], tuple[float, Arrays]],
    options: dict[str, Any],
    after_iteration: Callable[[Arrays, float], bool] | None,
) -> tuple[Arrays, Any]:
    """The parameters that L-BFGS ends with, and SciPy's result. True from the hook stops it."""
    # SciPy keeps two float64 copies for each step that it remembers, and five more.
    check_training_fits(network, (2 * options.get("maxcor", 10) + 5) * 2 // 3, batch_size=1)
    # In scikit-learn's order, which decides how SciPy's sums round.
    trained = [p for p in network.layout.parameters if not p.frozen]
    ends = np.cumsum([math.prod(p.shape) for p in trained])[:-1]

    def pack(arrays: Arrays) -> Array:
        return np.concatenate([to_numpy(arrays[p.name]).ravel() for p in trained], dtype=float)

    def unpack(vector: Array) -> Arrays:
        pieces = zip(trained, np.split(vector.astype(network.dtype), ends), strict=True)
        return {**start, **{p.name: piece.reshape(p.shape) for p, piece in pieces}}

    def objective(vector: Array) -> tuple[float, Array]:
        loss, gradients = loss_and_gradients(unpack(vector))
        return loss, pack(gradients)

    def callback(intermediate_result: Any) -> None:  # SciPy looks for this name.
        if after_iteration(unpack(intermediate_result.x), intermediate_result.fun):  # type: ignore[misc]
            raise StopIteration

    how = {"method": "L-BFGS-B", "options": options, "callback": after_iteration and callback}
    with np.errstate(over="ignore"):
        result = extra("scipy.optimize", "sklearn").minimize(
            objective, pack(start), jac=True, **how
        )
        found = unpack(result.x)
    if not (math.isfinite(result.fun) and np.isfinite(result.jac).all()):
        raise DivergenceError("the loss or its gradient is no longer finite")
    check_converged({p.name: found[p.name] for p in trained}, NUMPY)
    return found, result
