"""The arguments of `MLP.from_layers`: checking them, and building their network."""

from dataclasses import dataclass
from typing import Any

from xpmlp import validation
from xpmlp.maths import architecture
from xpmlp.maths.activations import Softmax
from xpmlp.maths.layers import Activate, Layer, Sequential
from xpmlp.maths.layers.containers import as_layers
from xpmlp.maths.layout import lay_out
from xpmlp.maths.losses import LOSSES, Loss
from xpmlp.maths.network import Network


@dataclass
class LayerList:
    """A network as a list of layers. It ends in the output's activation, which is added if missing.

    A layer and the activation after it count as one, as in `MLP(sizes)`.
    """

    n_inputs: int
    layers: Any
    loss: Any = None
    l2: float = 0.0
    label_smoothing: float = 0.0
    frozen: Any = ()
    input_scale: float = 1.0
    dtype: Any = "float32"

    def __post_init__(self) -> None:
        self.n_inputs, layers = validation.count("n_inputs", self.n_inputs), as_layers(self.layers)
        loss = None if self.loss is None else validation.formula("loss", self.loss, Loss, LOSSES)
        if not isinstance(layers[-1], Activate):
            layers += as_layers([architecture.default_output(loss)])
        self.layers = list(layers)
        architecture.check_objective(self, loss, self.layers[-1].activation, len(self._numbered()))

    def network(self) -> Network:
        layers, output = self._numbered(), self.layers[-1].activation
        layout = lay_out(layers, self.n_inputs, self.frozen)
        if not layout.parameters:
            raise ValueError("None of the layers has anything to train. Add one such as Dense(1).")
        if isinstance(output, Softmax) and layout.sizes[-1] == 1:
            raise ValueError("A softmax over 1 unit is always 1. Use sigmoid, or a unit per class.")
        return architecture.network_of(self, layers, layout, output)

    def _numbered(self) -> tuple[Layer, ...]:
        numbered: list[list[Layer]] = []
        for layer in self.layers[:-1]:
            if isinstance(layer, Activate) and numbered and len(numbered[-1]) == 1:
                numbered[-1].append(layer)
            else:
                numbered.append([layer])
        return tuple(Sequential(parts) if parts[1:] else parts[0] for parts in numbered)
