"""SciPy's L-BFGS, over the compiled loss and gradient of the whole data."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize
from sklearn.exceptions import ConvergenceWarning

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, to_numpy
from xpmlp.engines import Launcher
from xpmlp.engines.interface import Job
from xpmlp.maths.network import Network
from xpmlp.training.memory import check_training_fits
from xpmlp.training.options import asks_to_stop
from xpmlp.training.programs import Gradient
from xpmlp.training.state import DivergenceError, check_converged


def fit(model: Any, data: Arrays, launcher: Launcher) -> None:
    """Train an estimator, and keep its fitted attributes up to date."""

    def each_iteration(parameters: Arrays, loss: float) -> bool:
        model._keep(parameters, model._memory)
        model.n_iter_, model.loss_ = model.n_iter_ + 1, loss
        if model.verbose:
            print(f"Iteration {model.n_iter_}, loss = {loss:.8f}")
        answers = [callback(model) for callback in model.callbacks or ()]
        return any(map(asks_to_stop, answers))

    model.n_iter_ = 0
    parameters, model.loss_, model.n_iter_ = minimise(
        model._network,
        model._values(launcher.backend),
        data,
        launcher,
        {"maxfun": model.max_fun, "maxiter": model.max_iter, "gtol": model.tol},
        each_iteration if model.verbose or model.callbacks else None,
    )
    model._keep(parameters, model._memory)


def minimise(
    network: Network,
    parameters: Arrays,
    data: Arrays,
    launcher: Launcher,
    options: dict[str, float],
    each_iteration: Callable[[Arrays, float], bool] | None,
) -> tuple[Arrays, float, int]:
    """The parameters it ends with, their loss, and the number of iterations."""
    backend, n_rows = launcher.backend, data["x"].shape[0]
    check_training_fits(network, n_slots=16, batch_size=1)  # SciPy keeps 25 float64 copies.
    # In scikit-learn's order, which decides how SciPy's sums round.
    order = network.weights + network.biases
    ends = np.cumsum([math.prod(p.shape) for p in order])[:-1]
    gradients = {f"d{p.name}": parameters[p.name] for p in order}
    state = {**parameters, **gradients}
    run, _ = launcher.start(
        Job(Gradient(network), data, state, n_rows, n_rows, network.is_built_in)
    )

    def pack(arrays: Arrays, prefix: str = "") -> Array:
        pieces = [to_numpy(arrays[prefix + p.name]).ravel() for p in order]
        return np.concatenate(pieces, dtype=float)

    def unpack(vector: Array) -> Arrays:
        pieces = zip(order, np.split(vector.astype(network.dtype), ends), strict=True)
        return {p.name: piece.reshape(p.shape) for p, piece in pieces}

    def loss_and_gradient(vector: Array) -> tuple[float, Array]:
        run.assign({name: backend.asarray(array) for name, array in unpack(vector).items()})
        return float(run.advance(1)["loss"][0]), pack(run.state(gradients), "d")

    def callback(intermediate_result: Any) -> None:  # SciPy looks for this name.
        vector, loss = intermediate_result.x, intermediate_result.fun
        if each_iteration and each_iteration(unpack(vector), loss):
            raise StopIteration

    with np.errstate(over="ignore"):
        result = scipy.optimize.minimize(
            loss_and_gradient,
            pack(parameters),
            method="L-BFGS-B",
            jac=True,
            options=options,
            callback=callback,
        )
        found = unpack(result.x)
    if not (math.isfinite(result.fun) and np.isfinite(result.jac).all()):
        raise DivergenceError("the loss or its gradient is no longer finite")
    check_converged(found, NUMPY)
    if result.status not in (0, 99):  # 99 is for a callback that asked to stop.
        warnings.warn(
            f"lbfgs failed to converge after {result.nit} iteration(s) (status={result.status}): "
            f"{result.message}. Increase max_iter or max_fun, or scale the data.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return found, float(result.fun), int(min(result.nit, options["maxiter"]))
