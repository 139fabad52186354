"""The solver "lbfgs": the compiled loss and gradient of the whole data, by scikit-learn's rules."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from xpmlp.arrays import Arrays
from xpmlp.backend import NUMPY
from xpmlp.engines import Launcher
from xpmlp.engines.step import CompiledStep, StepRun
from xpmlp.training.lbfgs import minimise
from xpmlp.training.steps import Gradient
from xpmlp.validation import asks_to_stop


def fit(model: Any, data: Arrays, launcher: Launcher) -> None:
    """Train an estimator by L-BFGS, and keep its fitted attributes up to date."""
    network, backend, n_rows = model._network, launcher.backend, data["x"].shape[0]
    state, model.n_iter_ = model._checked_state(backend), 0
    step = CompiledStep(Gradient(network))
    run = StepRun(step, data, {"parameters": state.parameters}, launcher, n_rows)

    def loss_and_gradients(parameters: Arrays) -> tuple[float, Arrays]:
        run.assign({"parameters": {k: backend.asarray(x) for k, x in parameters.items()}})
        run.advance(1)
        return run.means()["loss"][0], {k: run.run.results()[f"result.{k}"] for k in parameters}

    def after_iteration(parameters: Arrays, loss: float) -> bool:
        model._keep(state._replace(parameters={k: x.copy() for k, x in parameters.items()}))
        model.n_iter_, model.loss_ = model.n_iter_ + 1, loss
        if model.verbose:
            print(f"Iteration {model.n_iter_}, loss = {loss:.8f}")
        answers = [function(model) for function in model.callbacks or ()]
        held = model._checked_state(NUMPY).parameters
        if not all(np.array_equal(held[name], x) for name, x in parameters.items()):
            raise ValueError('solver="lbfgs" cannot take edited weights. Use "adam" or "sgd".')
        return asks_to_stop(answers)

    options = {"maxfun": model.max_fun, "maxiter": model.max_iter, "gtol": model.tol}
    hook = after_iteration if model.verbose or model.callbacks else None
    found, result = minimise(network, state.parameters, loss_and_gradients, options, hook)
    if result.status not in (0, 99):  # 99 is for a callback that asked to stop.
        warnings.warn(
            f"lbfgs failed to converge after {result.nit} iteration(s) (status={result.status}): "
            f"{result.message}. Increase max_iter or max_fun, or scale the data.",
            ConvergenceWarning,
            stacklevel=2,
        )
    model.loss_, model.n_iter_ = float(result.fun), int(min(result.nit, model.max_iter))
    model._keep(state._replace(parameters=found))
