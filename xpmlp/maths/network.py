"""A network with its loss: everything about a model but the values of its arrays."""

from dataclasses import dataclass

from xpmlp.maths.activations import Activation
from xpmlp.maths.layers.base import Layer
from xpmlp.maths.layout import Layout
from xpmlp.maths.losses import Loss


@dataclass(frozen=True, eq=False)
class Network:
    """The `layers` turn x into z, and the `output` activation turns z into a.

    For a batch of n rows with sample weights s, the objective is

        L = sum(s * loss(a, y)) / n  +  l2 / 2 * sum(w²)

    With `by_weight`, as in scikit-learn, n is sum(s), and it divides the second term too.
    """

    layers: tuple[Layer, ...]
    layout: Layout
    output: Activation
    loss: Loss
    l2: float = 0.0
    input_scale: float = 1.0
    dtype: str = "float32"
    label_smoothing: float = 0.0
    by_weight: bool = False

    @property
    def n_inputs(self) -> int:
        return self.layout.sizes[0]

    @property
    def n_outputs(self) -> int:
        return self.layout.sizes[-1]
