"""The arguments that describe a network: checking them, and building it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpmlp.maths import settings
from xpmlp.maths.activations import ACTIVATIONS, Activation, ReLU, Sigmoid, Softmax
from xpmlp.maths.dropout import Dropout
from xpmlp.maths.layers import Activate, Dense, Layer, Parameter, Residual, Sequential
from xpmlp.maths.losses import LOSSES, BinaryCrossEntropy, CrossEntropy, Loss, SquaredError
from xpmlp.maths.network import Network
from xpmlp.maths.normalization import BatchNorm, LayerNorm


@dataclass
class Architecture:
    """`MLP` describes each field. Once made, names are formulas and defaults are filled in."""

    sizes: Any
    activations: Any = None
    loss: Any = None
    l2: float = 0.0
    dropout: Any = 0.0
    label_smoothing: float = 0.0
    normalization: str | None = None
    residual: bool = False
    frozen: Any = ()
    input_scale: float = 1.0
    dtype: Any = "float32"

    def __post_init__(self) -> None:
        self.sizes = _widths(self.sizes)
        loss = None if self.loss is None else settings.formula("loss", self.loss, Loss, LOSSES)
        self.activations = _activations(self.activations, self.sizes, loss)
        self.loss = _loss(loss, self.activations[-1])
        self.l2 = settings.number("l2", self.l2)
        self.dropout = _dropout_rates(self.dropout, len(self.sizes) - 2)
        self.label_smoothing = _smoothing(self.label_smoothing, self.loss)
        if self.normalization is not None:
            settings.look_up("normalization", self.normalization, {"layer": 0, "batch": 0})
        self.residual = settings.flag("residual", self.residual)
        if self.residual and not any(self.skips):
            raise ValueError(
                f"residual=True finds nothing to join in sizes={self.sizes}. "
                "Give two hidden layers in a row the same width."
            )
        self.frozen = _layer_numbers(self.frozen, len(self.activations))
        self.input_scale = settings.number("input_scale", self.input_scale, strict=True)
        self.dtype = dtype_name(self.dtype)

    @property
    def skips(self) -> list[bool]:
        """For each layer, whether its input is added to its output."""
        sizes, last = self.sizes, len(self.sizes) - 2
        return [
            self.residual and 0 < i < last and sizes[i] == sizes[i + 1] for i in range(last + 1)
        ]

    def network(self) -> Network:
        """Each layer but the last is a pair: what gives its z, and its activation."""
        layers: list[Layer] = [
            (Residual if skip else Sequential)((self._before_activation(i), Activate(g)))
            for i, (g, skip) in enumerate(zip(self.activations[:-1], self.skips, strict=False))
        ]
        body = Sequential((*layers, self._before_activation(len(layers))))
        ends = self.activations[-1], self.loss, self.sizes[0], self.sizes[-1]
        return Network(body, *ends, self.l2, self.input_scale, self.dtype, self.label_smoothing)

    def _before_activation(self, i: int) -> Layer:
        def vector(name: str, start: float = 0.0, *, trained: bool = True) -> Parameter:
            frozen = i in self.frozen or not trained
            return Parameter(f"{name}[{i}]", (self.sizes[i + 1],), start, decay=0.0, frozen=frozen)

        w = Parameter(f"weights[{i}]", tuple(self.sizes[i : i + 2]), frozen=i in self.frozen)
        normalization = self.normalization if i < len(self.dropout) else None
        # The batch's mean cancels a bias. Its gradient is rounding noise, which Adam would follow.
        layers: list[Layer] = [Dense(w, vector("biases", trained=normalization != "batch"))]
        if i and self.dropout[i - 1]:
            layers.insert(0, Dropout(self.dropout[i - 1], i))
        if normalization:
            affine = vector("scale", 1.0), vector("shift")
            running = vector("mean", trained=False), vector("variance", 1.0, trained=False)
            by_layer = normalization == "layer"
            layers.append(LayerNorm(*affine) if by_layer else BatchNorm(*affine, *running))
        return Sequential(tuple(layers)) if len(layers) > 1 else layers[0]


def _widths(sizes: Sequence[int]) -> list[int]:
    if not isinstance(sizes, Iterable) or len(widths := list(sizes)) < 2:
        raise ValueError(
            f"sizes={sizes!r} is not valid. List the number of inputs, the width of each hidden "
            "layer, and the number of outputs, as in [64, 128, 10]."
        )
    return [settings.count(f"sizes[{i}]", width) for i, width in enumerate(widths)]


def _activations(choices: Any, sizes: list[int], loss: Loss | None) -> list[Activation]:
    n_layers = len(sizes) - 1
    if choices is None:
        choices = [
            *[ReLU()] * (n_layers - 1),
            loss.outputs[0] if loss and loss.outputs else "identity",
        ]
    if not isinstance(choices, list | tuple) or len(choices) != n_layers:
        example = ["relu"] * (n_layers - 1) + ["softmax"]
        raise ValueError(
            f"activations={choices!r} does not fit {n_layers} layers of weights. "
            f"Pass a list with one for each, the output's included, as in {example}."
        )
    functions = []
    for i, choice in enumerate(choices):
        functions.append(settings.formula(f"activations[{i}]", choice, Activation, ACTIVATIONS))
        if isinstance(functions[i], Softmax) and sizes[i + 1] == 1:
            raise ValueError(
                f"activations[{i}] is a softmax over 1 unit, which is always 1. "
                "Use sigmoid, or one unit per class."
            )
    return functions


def _loss(loss: Loss | None, output: Activation) -> Loss:
    if loss is None:
        natural = {Sigmoid: BinaryCrossEntropy(), Softmax: CrossEntropy()}
        return natural.get(type(output), SquaredError())
    if loss.outputs and output not in [ACTIVATIONS[name] for name in loss.outputs]:
        raise ValueError(
            f"loss={loss!r} is not defined after the last activation, {output!r}. "
            f"End the network in {' or '.join(loss.outputs)}, or choose another loss."
        )
    return loss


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


def _layer_numbers(frozen: Any, n_layers: int) -> tuple[int, ...]:
    numbers = list(frozen) if isinstance(frozen, Iterable) else None
    if numbers is None or not all(i in range(-n_layers, n_layers) for i in numbers):
        raise ValueError(f"frozen={frozen!r} is not valid. List layers from 0 to {n_layers - 1}.")
    return tuple(sorted({settings.count("frozen", i, -n_layers) % n_layers for i in numbers}))


def dtype_name(dtype: Any) -> str:
    """Every library's float32 prints as something that ends in "float32", or is NumPy's."""
    try:
        name = "None" if dtype is None else np.dtype(dtype).name
    except TypeError:
        name = str(dtype).rpartition(".")[2]
    return settings.look_up("dtype", name, {"float32": "float32", "float64": "float64"})
