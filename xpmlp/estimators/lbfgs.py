"""SciPy's L-BFGS, over the compiled loss and gradient of the whole data."""

import math
import warnings
from typing import Any

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, to_numpy
from xpmlp.engines import Launcher
from xpmlp.engines.step import CompiledStep, StepRun
from xpmlp.training.limits import check_training_fits
from xpmlp.training.state import DivergenceError, check_converged
from xpmlp.training.steps import Gradient
from xpmlp.validation import asks_to_stop


def fit(model: Any, data: Arrays, launcher: Launcher) -> None:
    """Train an estimator by L-BFGS, and keep its fitted attributes up to date."""
    network, backend, n_rows = model._network, launcher.backend, data["x"].shape[0]
    state, model.n_iter_ = model._checked_state(backend), 0
    check_training_fits(network, n_slots=16, batch_size=1)  # SciPy keeps 25 float64 copies.
    # In scikit-learn's order, which decides how SciPy's sums round.
    order = network.layout.parameters
    ends = np.cumsum([math.prod(p.shape) for p in order])[:-1]
    step = CompiledStep(Gradient(network))
    run = StepRun(step, data, {"parameters": state.parameters}, launcher, n_rows)

    def pack(arrays: Arrays, prefix: str = "") -> Array:
        pieces = [to_numpy(arrays[prefix + p.name]).ravel() for p in order]
        return np.concatenate(pieces, dtype=float)

    def unpack(vector: Array) -> Arrays:
        pieces = zip(order, np.split(vector.astype(network.dtype), ends), strict=True)
        return {p.name: piece.reshape(p.shape) for p, piece in pieces}

    def loss_and_gradient(vector: Array) -> tuple[float, Array]:
        run.assign({"parameters": {k: backend.asarray(x) for k, x in unpack(vector).items()}})
        run.advance(1)
        return run.means()["loss"][0], pack(run.run.results(), "result.")

    def callback(intermediate_result: Any) -> None:  # SciPy looks for this name.
        model._keep(state._replace(parameters=unpack(intermediate_result.x)))
        model.n_iter_, model.loss_ = model.n_iter_ + 1, intermediate_result.fun
        if model.verbose:
            print(f"Iteration {model.n_iter_}, loss = {model.loss_:.8f}")
        answers = [function(model) for function in model.callbacks or ()]
        held = model._checked_state(NUMPY).parameters if answers else {}
        if answers and (pack(held) != intermediate_result.x.astype(network.dtype)).any():
            raise ValueError('solver="lbfgs" cannot take edited weights. Use "adam" or "sgd".')
        if asks_to_stop(answers):
            raise StopIteration

    how: dict[str, Any] = {"callback": callback} if model.verbose or model.callbacks else {}
    how["options"] = {"maxfun": model.max_fun, "maxiter": model.max_iter, "gtol": model.tol}
    with np.errstate(over="ignore"):
        start = pack(state.parameters)
        result = minimize(loss_and_gradient, start, method="L-BFGS-B", jac=True, **how)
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
    model.loss_, model.n_iter_ = float(result.fun), int(min(result.nit, model.max_iter))
    model._keep(state._replace(parameters=found))
