"""From scikit-learn's parameters to xpmlp's formulas, checking each on the way."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any

import numpy as np

from xpmlp.arrays import Arrays
from xpmlp.estimators.settings import Settings
from xpmlp.maths.activations import ACTIVATIONS, Activation, Sigmoid
from xpmlp.maths.architecture import Architecture
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import SGD, Adam, Optimizer
from xpmlp.maths.schedules import Schedule, check_schedule
from xpmlp.training.limits import check_model_fits
from xpmlp.validation import count, flag, formula, look_up, number, one_of

ALIASES = {"logistic": Sigmoid(), **ACTIVATIONS}
LOSS_AFTER = {"softmax": "cross_entropy", "logistic": "binary_cross_entropy"}
LOSS_AFTER |= {"identity": "squared_error", "exp": "poisson"}

READ_LATER = "random_state", "callbacks", "dtype", "backend", "engine", "precision", "n_threads"
SETTINGS = (
    *("hidden_layer_sizes", "activation"),
    *(field.name for field in fields(Settings) if field.name not in READ_LATER),
)
LISTS = list, np.ndarray


@dataclass(frozen=True)
class Recipe:
    """An estimator's settings as a network, an optimizer and a schedule."""

    architecture: Architecture
    network: Network
    optimizer: Optimizer | None
    """None for L-BFGS."""
    schedule: Schedule | None
    gains: tuple[int, ...]
    """For each layer, the numerator in Glorot's bound."""
    is_random: bool
    """Whether it has dropout."""

    def draw(self, rng: np.random.RandomState) -> Arrays:
        """Starting parameters: the very numbers that scikit-learn would draw."""
        layout, drawn = self.network.layout, {}
        for i, gain in enumerate(self.gains):
            bound = math.sqrt(gain / sum(shape := layout.sizes[i : i + 2]))
            for name, size in (layout.weights[i], shape), (layout.biases[i], shape[1]):
                drawn[name] = rng.uniform(-bound, bound, size).astype(self.network.dtype)
        return drawn


def network_of(architecture: Architecture) -> Network:
    return replace(architecture.network(), by_weight=True)


def recipe_of(estimator: Any, n_inputs: int, n_outputs: int, output: str, dtype: str) -> Recipe:
    """An estimator's recipe. It is remembered: checking takes as long as a `partial_fit`."""
    given = vars(estimator)
    values = [tuple(x) if isinstance(x, LISTS) else x for x in map(given.get, SETTINGS)]
    # A formula can be edited, so an equal one will not do in its place.
    activation, smoothing = values[1], given.get("label_smoothing", 0.0)
    formulas = given["schedule"], *(activation if type(activation) is tuple else [activation])
    identities = tuple([id(x) for x in formulas if type(x) is not str])
    arguments = n_inputs, n_outputs, output, dtype, smoothing, identities, *values
    try:
        hash(arguments)
    except TypeError:
        return _recipe.__wrapped__(*arguments)
    return _recipe(*arguments)


@lru_cache(maxsize=256, typed=True)
def _recipe(
    n_inputs: int, n_outputs: int, output: str, dtype: str, smoothing: float, _: Any, *values: Any
) -> Recipe:
    given = dict(zip(SETTINGS, values, strict=True))
    _check_plain_settings(given)
    sizes = given["hidden_layer_sizes"]
    widths = sizes if isinstance(sizes, Iterable) else [sizes]
    hidden = [count("hidden_layer_sizes", n) for n in widths]
    functions = _activations(given["activation"], len(hidden))
    architecture = Architecture(
        [n_inputs, *hidden, n_outputs],
        [*functions[:-1], ALIASES[output]],
        LOSS_AFTER[output],
        l2=number("alpha", given["alpha"]),
        dtype=dtype,
        dropout=given["dropout"],
        label_smoothing=smoothing,
    )
    check_model_fits(network := network_of(architecture))
    gains = tuple(2 if g == Sigmoid() else 6 for g in functions)
    schedule, is_random = check_schedule(given["schedule"]), bool(np.any(given["dropout"]))
    return Recipe(architecture, network, _optimizer(given), schedule, gains, is_random)


def _activations(choice: Any, n_hidden: int) -> list[Activation]:
    """An activation for each hidden layer, and one that sets the output's starting weights."""
    if not isinstance(choice, tuple):
        choices = [choice] * (n_hidden + 1)
    elif len(choice) == n_hidden:
        choices = [*choice, choice[-1] if choice else "relu"]
    else:
        raise ValueError(
            f"activation={list(choice)!r} does not fit {n_hidden} hidden layers. "
            "Pass one activation for all, or a list with one for each."
        )
    return [formula("activation", name, Activation, ALIASES) for name in choices]


def _optimizer(given: dict[str, Any]) -> Optimizer | None:
    decay = number("weight_decay", given["weight_decay"])
    rate = number("learning_rate_init", given["learning_rate_init"], strict=True)
    # scikit-learn allows a momentum of exactly 1, and any epsilon above 0.
    momentum = math.nextafter(1, 0) if given["momentum"] == 1 else given["momentum"]
    momentum = number("momentum", momentum, 0, 1)
    epsilon = max(number("epsilon", given["epsilon"], strict=True), 1e-37)
    beta1, beta2 = (number(name, given[name], 0, 1) for name in ("beta_1", "beta_2"))
    optimizers = {
        "adam": Adam(rate, beta1, beta2, epsilon, decay),
        "sgd": SGD(rate, momentum, flag("nesterovs_momentum", given["nesterovs_momentum"]), decay),
        "lbfgs": None,
    }
    optimizer = look_up("solver", given["solver"], optimizers)
    unused = [name for name in ("dropout", "weight_decay") if np.any(given[name])]
    unused += ["schedule"] if given["schedule"] is not None else []
    if optimizer is None and unused:
        raise ValueError(f'solver="lbfgs" cannot use {unused[0]}. Drop it, or use "adam" or "sgd".')
    return optimizer


def _check_plain_settings(given: dict[str, Any]) -> None:
    rules = "constant", "invscaling", "adaptive"
    one_of("learning_rate", given["learning_rate"], rules)
    number("validation_fraction", given["validation_fraction"], 0, 1)
    for name in "power_t", "tol":
        number(name, given[name])
    for name in "shuffle", "warm_start", "early_stopping":
        flag(name, given[name])
    for name in "max_iter", "max_fun":
        count(name, given[name])
    for name, special in ("batch_size", "auto"), ("n_iter_no_change", math.inf):
        if given[name] != special:
            count(name, given[name])
    if not isinstance(given["verbose"], bool | np.bool):
        count("verbose", given["verbose"], 0)
    if given["scoring"] is not None:
        one_of("scoring", given["scoring"], ["loss"])
