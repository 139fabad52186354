"""The arguments that describe a network: checking them, and building it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from xpmlp import validation
from xpmlp.maths.activations import ACTIVATIONS, Activation, Sigmoid, Softmax
from xpmlp.maths.layers.base import Layer
from xpmlp.maths.layers.containers import Residual, Sequential
from xpmlp.maths.layers.dense import Activate, Dense
from xpmlp.maths.layers.dropout import Dropout
from xpmlp.maths.layers.normalization import BatchNorm, LayerNorm
from xpmlp.maths.layout import Layout, lay_out
from xpmlp.maths.losses import LOSSES, BinaryCrossEntropy, CrossEntropy, Loss, SquaredError
from xpmlp.maths.network import Network

NORMALIZATIONS = {"layer": LayerNorm, "batch": BatchNorm}


@dataclass
class Architecture:
    """The arguments of `MLP` that shape its network, with formulas for names and no defaults."""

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
        loss = None if self.loss is None else validation.formula("loss", self.loss, Loss, LOSSES)
        self.activations = _activations(self.activations, self.sizes, loss)
        check_objective(self, loss, self.activations[-1], len(self.activations))
        self.dropout = _dropout_rates(self.dropout, len(self.sizes) - 2)
        if self.normalization is not None:
            validation.one_of("normalization", self.normalization, NORMALIZATIONS)
        self.residual = validation.flag("residual", self.residual)
        if self.residual and not any(self.skips):
            raise ValueError(
                f"residual=True finds nothing to join in sizes={self.sizes}. "
                "Give two hidden layers in a row the same width."
            )

    @property
    def skips(self) -> list[bool]:
        """For each layer, whether its input is added to its output."""
        widths, inner = self.sizes, range(1, len(self.sizes) - 2) if self.residual else ()
        return [i in inner and widths[i] == widths[i + 1] for i in range(len(widths) - 1)]

    def network(self) -> Network:
        """Each layer but the last ends in its activation. The last one's is the network's."""
        layers = tuple(map(self._layer, range(len(self.activations))))
        layout = lay_out(layers, self.sizes[0], self.frozen)
        return network_of(self, layers, layout, self.activations[-1])

    def _layer(self, i: int) -> Layer:
        is_hidden = i < len(self.dropout)
        kind = DenseBeforeBatchNorm if is_hidden and self.normalization == "batch" else Dense
        layers: list[Layer] = [kind(self.sizes[i + 1])]
        if i and self.dropout[i - 1]:
            layers.insert(0, Dropout(self.dropout[i - 1]))
        if is_hidden and self.normalization:
            layers.append(NORMALIZATIONS[self.normalization]())
        if is_hidden:
            layers.append(Activate(self.activations[i]))
        is_skipped = self.residual and self.skips[i]
        return (Residual if is_skipped else Sequential)(tuple(layers)) if layers[1:] else layers[0]


class DenseBeforeBatchNorm(Dense):
    """The batch's mean cancels a bias. Its gradient is rounding noise, which Adam would follow."""

    untrained = ("biases",)


def check_objective(given: Any, loss: Loss | None, output: Activation, n_layers: int) -> None:
    """Check the arguments that every network has, which `given` holds, and leave each plain."""
    given.loss, given.l2 = _loss(loss, output), validation.number("l2", given.l2)
    given.label_smoothing = _smoothing(given.label_smoothing, given.loss)
    given.frozen = _layer_numbers(given.frozen, n_layers)
    given.input_scale = validation.number("input_scale", given.input_scale, strict=True)
    given.dtype = validation.dtype_name(given.dtype)


def network_of(
    given: Any, layers: tuple[Layer, ...], layout: Layout, output: Activation
) -> Network:
    """The network of these layers, with the loss and the other arguments that `given` holds."""
    if (wanted := given.loss.output_width) not in (None, layout.sizes[-1]):
        raise ValueError(
            f"loss={given.loss!r} needs {wanted} outputs, but the network has {layout.sizes[-1]}. "
            "Change its last width, or the loss's settings."
        )
    objective = given.loss, given.l2, given.input_scale, given.dtype, given.label_smoothing
    return Network(layers, layout, output, *objective)


def default_output(loss: Loss | None) -> str:
    """The name of the last activation of a network that is given none."""
    return loss.outputs[0] if loss and loss.outputs else "identity"


def _widths(sizes: Sequence[int]) -> list[int]:
    if not isinstance(sizes, Iterable) or len(widths := list(sizes)) < 2:
        raise ValueError(
            f"sizes={sizes!r} is not valid. List the number of inputs, the width of each hidden "
            "layer, and the number of outputs, as in [64, 128, 10]."
        )
    return [validation.count(f"sizes[{i}]", width) for i, width in enumerate(widths)]


def _activations(choices: Any, sizes: list[int], loss: Loss | None) -> list[Activation]:
    n_layers = len(sizes) - 1
    if choices is None:
        choices = ["relu"] * (n_layers - 1) + [default_output(loss)]
    if not isinstance(choices, list | tuple) or len(choices) != n_layers:
        example = ["relu"] * (n_layers - 1) + ["softmax"]
        raise ValueError(
            f"activations={choices!r} does not fit {n_layers} layers of weights. "
            f"Pass a list with one for each, the output's included, as in {example}."
        )
    functions = []
    for i, choice in enumerate(choices):
        functions.append(validation.formula(f"activations[{i}]", choice, Activation, ACTIVATIONS))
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
        return [validation.number("dropout", dropout, 0, 1)] * n_hidden
    if len(dropout) != n_hidden:
        raise ValueError(
            f"dropout={dropout!r} does not fit. Pass one rate, or {n_hidden}: one a hidden layer."
        )
    return [validation.number(f"dropout[{i}]", rate, 0, 1) for i, rate in enumerate(dropout)]


def _smoothing(amount: float, loss: Loss) -> float:
    amount = validation.number("label_smoothing", amount, 0, 1)
    if amount and not isinstance(loss, BinaryCrossEntropy | CrossEntropy):
        raise ValueError(f"label_smoothing={amount} is for a cross-entropy, not {loss!r}. Drop it.")
    return amount


def _layer_numbers(frozen: Any, n_layers: int) -> tuple[int, ...]:
    numbers = list(frozen) if isinstance(frozen, Iterable) else None
    if numbers is None or not all(i in range(-n_layers, n_layers) for i in numbers):
        raise ValueError(f"frozen={frozen!r} is not valid. List layers from 0 to {n_layers - 1}.")
    return tuple(sorted({validation.count("frozen", i, -n_layers) % n_layers for i in numbers}))
