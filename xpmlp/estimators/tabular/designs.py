"""The kinds of network in an ensemble. `docs/tables.md` says where each is good."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.maths.architecture import Architecture
from xpmlp.maths.layers.containers import Sequential
from xpmlp.maths.layers.tables import Gated, Grouped
from xpmlp.maths.layout import lay_out
from xpmlp.maths.network import Network


@dataclass(frozen=True)
class Design:
    """One kind of network. Kinds that err differently gain more from blending than copies do.

    In its methods, `sources` has the number of the variable that each input comes from.
    """

    hidden: tuple[int, ...]
    activation: str = "relu"
    fine: bool = False
    """Whether it gets the fine inputs too."""
    gated: bool = False
    embedded: int = 0
    """The most units that each variable has to itself, before they meet."""
    dropout: float = 0.1
    learning_rate: float = 1e-2
    weight_decay: float = 0.3

    def architecture(self, sources: Array, n_outputs: int, output: str) -> Architecture:
        """The plain network that this design becomes once it is trained."""
        layers = [(width, self.activation, self.dropout) for width in self.hidden]
        if self.embedded:
            layers.insert(0, (self.embedded * n_variables(sources), "relu", 0.0))
        widths, activations, dropout = zip(*layers, strict=True)
        return Architecture(
            [len(sources), *widths, n_outputs], [*activations, output], dropout=list(dropout)
        )

    def network(self, plain: Network) -> Network:
        """The network to train, which differs from the `plain` one in its first layer alone."""
        if not (self.embedded or self.gated):
            return plain
        block: Any = plain.layers[0]
        first = (Grouped if self.embedded else Gated)(plain.layout.sizes[1])
        layers = Sequential((first, *block.layers[1:])), *plain.layers[1:]
        return replace(plain, layers=layers, layout=lay_out(layers, plain.n_inputs))

    def as_plain(self, network: Network, parameters: Arrays, xp: Namespace) -> Arrays:
        """The parameters of the plain network that computes the same as `network`."""
        layout, block = network.layout, network.layers[0]
        plain = {name: parameters[name] for name in layout.weights + layout.biases}
        if self.embedded or self.gated:
            p = layout.root.arrays(parameters)[0][0]
            plain[layout.weights[0]] = block.layers[0].plain(p, xp)["weights"]  # type: ignore[attr-defined]
        return plain

    def start(self, network: Network, sources: Array, rng: np.random.Generator) -> Arrays:
        """Starting parameters. A weight's variance is 1 / fan, where a variable counts once."""
        n, layout = n_variables(sources), network.layout
        values = {p.name: np.full(p.shape, float(p.name == "gates[0]")) for p in layout.parameters}
        fans = [n]
        if self.embedded:
            fans = [4 * self.embedded, n]
            values["sources[0]"] = sources[:, None]
            values["owners[0]"] = np.repeat(np.arange(n), self.embedded)
        for name, fan in zip(layout.weights, [*fans, *layout.sizes[len(fans) : -1]], strict=True):
            values[name] = rng.normal(0, 1 / math.sqrt(fan), values[name].shape)
        return {name: value.astype(network.dtype) for name, value in values.items()}


DESIGNS = (
    Design((256,), fine=True, gated=True),
    Design((128, 128), "silu"),
    Design((96, 96), fine=True, embedded=8, dropout=0.05, weight_decay=0.1),
)


def n_variables(sources: Array) -> int:
    return int(sources.max()) + 1
