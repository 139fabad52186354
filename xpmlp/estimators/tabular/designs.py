"""The kinds of network in an ensemble. `docs/tables.md` says where each is good."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.maths.embeddings import Gated, Grouped
from xpmlp.maths.layers import Dense, Parameter, Sequential
from xpmlp.maths.network import Network
from xpmlp.training.architecture import Architecture

GATE_RATE = 6.0
"""Gates learn this many times as fast as weights."""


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
        """A plain network, which is what it becomes once trained."""
        layers = [(width, self.activation, self.dropout) for width in self.hidden]
        if self.embedded:
            layers.insert(0, (self.embedded * n_variables(sources), "relu", 0.0))
        widths, activations, dropout = zip(*layers, strict=True)
        return Architecture(
            [len(sources), *widths, n_outputs], [*activations, output], dropout=list(dropout)
        )

    def network(self, architecture: Architecture) -> tuple[Network, Dense]:
        """The network to train, and its first layer, in which alone it differs from a plain one."""
        plain: Any = architecture.network()
        block, *rest = plain.body.layers
        dense, activate = block.layers
        first = self._first_layer(dense)
        return replace(plain, body=Sequential((Sequential((first, activate)), *rest))), first

    def start(self, network: Network, sources: Array, rng: np.random.Generator) -> Arrays:
        """Weights have a variance of 1 / fan, where a variable counts once for all its inputs."""
        n = n_variables(sources)
        values = {p.name: np.full(p.shape, p.start) for p in network.parameters}
        fans = [n]
        if self.embedded:
            fans = [4 * self.embedded, n]
            values["sources"] = sources[:, None]
            values["owners"] = np.repeat(np.arange(n), self.embedded)
        fans += [w.shape[0] for w in network.weights[len(fans) :]]
        for w, fan in zip(network.weights, fans, strict=True):
            values[w.name] = rng.normal(0, 1 / math.sqrt(fan), w.shape)
        return {name: value.astype(network.dtype) for name, value in values.items()}

    def _first_layer(self, plain: Dense) -> Dense:
        n_inputs, n_outputs = plain.w.shape
        if self.embedded:
            sources = Parameter("sources", (n_inputs, 1), frozen=True)
            owners = Parameter("owners", (n_outputs,), frozen=True)
            return Grouped(plain.w, plain.b, sources, owners)
        if self.gated:
            gates = Parameter("gates", (n_inputs, 1), start=1.0, rate=GATE_RATE)
            return Gated(plain.w, plain.b, gates)
        return plain


DESIGNS = (
    Design((256,), fine=True, gated=True),
    Design((128, 128), "silu"),
    Design((96, 96), fine=True, embedded=8, dropout=0.05, weight_decay=0.1),
)


def n_variables(sources: Array) -> int:
    return int(sources.max()) + 1
