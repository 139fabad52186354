"""L-BFGS for an objective of the user's own."""

import copy
import math
from collections.abc import Callable
from typing import Any

from xpmlp.arrays import Arrays, Namespace
from xpmlp.backend import library_of
from xpmlp.model.arguments import mapped
from xpmlp.model.compiled import compile
from xpmlp.model.mlp import MLP
from xpmlp.training.lbfgs import minimise
from xpmlp.training.state import DivergenceError
from xpmlp.validation import FormulaError, count, number


def lbfgs(
    objective: Callable[..., Any],
    net: MLP,
    *arguments: Any,
    iterations: int = 1000,
    memory: int = 50,
    tolerance: float = 0.0,
) -> list[float]:
    """Train `net` by SciPy's L-BFGS, and return the loss after each iteration.

    Args:
        objective: Called as `objective(net, *arguments, xp=xp)`, and compiled. It returns a loss,
            and the `Step` that holds the gradients of just that loss. It updates nothing.
        memory: How many of its last steps it estimates the curvature from.
        tolerance: It stops once no gradient is above this, or no step lowers the loss.

    Raises:
        DivergenceError: The model is left as it was before the call.
        KeyboardInterrupt: The model keeps its last iteration.
    """
    if net.l2:
        raise ValueError(f"l2={net.l2} would be in the gradients but not in your loss. Use l2=0.")
    options = {"maxiter": count("iterations", iterations), "maxcor": count("memory", memory)}
    limits = {"gtol": number("tolerance", tolerance), "ftol": 0, "maxfun": math.inf, "maxls": 50}
    home = library_of(next(iter(net.parameters.values())))
    trial, start, losses, latest = copy.copy(net), net._checked_state(home), [], list[Arrays]()

    def evaluated(net: Any, *arguments: Any, xp: Namespace) -> Any:
        loss, step = objective(net, *arguments, xp=xp)
        if any(x.statistics or (x.random and x.random.has_drawn) for x in net.contexts):
            raise FormulaError(
                "L-BFGS would fit one draw of this model's noise, or leave its running statistics "
                "behind. Leave out dropout, batch normalisation and the like, or use an optimizer."
            )
        return loss, dict(step.gradients)

    def loss_and_gradients(parameters: Arrays) -> tuple[float, Arrays]:
        trial._keep(start._replace(parameters=parameters))
        try:
            loss, gradients = compiled(trial, *arguments)
        except DivergenceError:  # Too long a step, which the search for one will shorten.
            return math.inf, parameters
        return float(loss), gradients

    def after_iteration(parameters: Arrays, loss: float) -> bool:
        latest[:] = [parameters]
        losses.append(float(loss))
        return False

    compiled, arguments = compile(evaluated), mapped(lambda x: trial if x is net else x, arguments)
    try:
        minimise(
            net._network, start.parameters, loss_and_gradients, options | limits, after_iteration
        )
    except BaseException as error:
        if not isinstance(error, KeyboardInterrupt):
            latest.clear()
        raise
    finally:
        for parameters in latest:
            net._keep(
                start._replace(parameters={k: home.asarray(x) for k, x in parameters.items()})
            )
    return losses
