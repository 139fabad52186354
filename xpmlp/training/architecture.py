"""From the arguments of `MLP` to a `Network`."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from xpmlp.maths import settings
from xpmlp.maths.activations import ACTIVATIONS, Activation, ReLU, Sigmoid, Softmax
from xpmlp.maths.dropout import Dropout
from xpmlp.maths.initializers import INITIALIZERS
from xpmlp.maths.layers import Activate, Dense, Layer, Parameter, Sequential
from xpmlp.maths.losses import LOSSES, BinaryCrossEntropy, CrossEntropy, Loss, SquaredError
from xpmlp.maths.network import Network


def build_network(
    sizes: Sequence[int],
    activations: Sequence[str | Activation] | None,
    loss: str | Loss | None,
    init: str | None,
    l2: float,
    input_scale: float,
    dtype: Any,
    dropout: float | Sequence[float] = 0.0,
    label_smoothing: float = 0.0,
) -> Network:
    widths = _widths(sizes)
    chosen = None if loss is None else settings.formula("loss", loss, Loss, LOSSES)
    functions = _activations(activations, len(widths) - 1, chosen)
    rates = 0.0, *_dropout_rates(dropout, len(widths) - 2)
    layers: list[Layer] = []
    for i, ((inputs, outputs), g) in enumerate(zip(pairwise(widths), functions, strict=True)):
        if isinstance(g, Softmax) and outputs == 1:
            raise ValueError(
                f"activations[{i}] is a softmax over 1 unit, which is always 1. "
                "Use sigmoid, or one unit per class."
            )
        initializer = settings.look_up("init", g.init if init is None else init, INITIALIZERS)
        w = Parameter(f"weights[{i}]", (inputs, outputs), initializer)
        dense = Dense(w, Parameter(f"biases[{i}]", (outputs,), decay=0.0))
        # Nested, so that the top level always alternates between a layer's z and its a.
        layers += [Sequential((Dropout(rates[i], i), dense)) if rates[i] else dense, Activate(g)]
    chosen = _loss(chosen, functions[-1])
    return Network(
        body=Sequential(tuple(layers[:-1])),
        output=functions[-1],
        loss=chosen,
        n_inputs=widths[0],
        n_outputs=widths[-1],
        l2=settings.number("l2", l2),
        input_scale=settings.number("input_scale", input_scale, strict=True),
        dtype=dtype_name(dtype),
        label_smoothing=_smoothing(label_smoothing, chosen),
    )


def _dropout_rates(dropout: float | Sequence[float], n_hidden: int) -> list[float]:
    if not isinstance(dropout, list | tuple):
        return [settings.number("dropout", dropout, 0, 1)] * n_hidden
    if len(dropout) != n_hidden:
        raise ValueError(
            f"dropout={dropout!r} does not fit. Pass one rate, or {n_hidden}: one a hidden layer."
        )
    return [settings.number(f"dropout[{i}]", rate, 0, 1) for i, rate in enumerate(dropout)]


def _smoothing(amount: float, loss: Loss) -> float:
    amount = settings.number("label_smoothing", amount, 0, 1)
    if amount and not isinstance(loss, BinaryCrossEntropy | CrossEntropy):
        raise ValueError(f"label_smoothing={amount} is for a cross-entropy, not {loss!r}. Drop it.")
    return amount


def _widths(sizes: Sequence[int]) -> list[int]:
    if not isinstance(sizes, Iterable) or len(widths := list(sizes)) < 2:
        raise ValueError(
            f"sizes={sizes!r} is not valid. List the number of inputs, the width of each hidden "
            "layer, and the number of outputs, as in [64, 128, 10]."
        )
    return [settings.count(f"sizes[{i}]", width) for i, width in enumerate(widths)]


def _activations(
    choices: Sequence[str | Activation] | None, n_layers: int, loss: Loss | None
) -> list[Activation]:
    if choices is None:
        last = loss.outputs[0] if loss and loss.outputs else "identity"
        return [*[ReLU()] * (n_layers - 1), ACTIVATIONS[last]]
    if not isinstance(choices, list | tuple) or len(choices) != n_layers:
        example = ["relu"] * (n_layers - 1) + ["softmax"]
        raise ValueError(
            f"activations={choices!r} does not fit {n_layers} layers of weights. "
            f"Pass a list with one for each, the output's included, as in {example}."
        )
    return [
        settings.formula(f"activations[{i}]", choice, Activation, ACTIVATIONS)
        for i, choice in enumerate(choices)
    ]


def _loss(loss: Loss | None, output: Activation) -> Loss:
    if loss is None:
        natural = {Sigmoid(): BinaryCrossEntropy(), Softmax(): CrossEntropy()}
        return natural.get(output, SquaredError())
    if loss.outputs and output not in [ACTIVATIONS[name] for name in loss.outputs]:
        raise ValueError(
            f"loss={loss!r} is not defined after the last activation, {output!r}. "
            f"End the network in {' or '.join(loss.outputs)}, or choose another loss."
        )
    return loss


def dtype_name(dtype: Any) -> str:
    """Every library's float32 prints as something that ends in "float32", or is NumPy's."""
    try:
        name = "None" if dtype is None else np.dtype(dtype).name
    except TypeError:
        name = str(dtype).rpartition(".")[2]
    return settings.look_up("dtype", name, {"float32": "float32", "float64": "float64"})
