"""The kinds of network in an ensemble. `docs/tables.md` says where each is good."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import to_numpy
from xpmlp.maths.architecture import Architecture
from xpmlp.maths.layers import Columns, Dense, Dropout
from xpmlp.maths.layers.tables import Gated, Grouped, Reweighted
from xpmlp.maths.layout import leaves
from xpmlp.model.mlp import MLP

EMBEDDING_RATE = 3.0
"""Embeddings learn this many times as fast as other weights."""
LAST_SCALE = 0.3
"""The last layer starts small, so a network begins near the answer that knows nothing of a row."""


@dataclass(frozen=True)
class Design:
    """One kind of network. Kinds that err differently gain more from blending than copies do.

    In its methods, `sources` has the number of the variable that each of its inputs comes from.
    """

    hidden: tuple[int, ...]
    """With none, the network is linear, and reads only the coarse inputs."""
    learning_rate: float
    weight_decay: float
    gate_rate: float
    gate_decay: float
    """Factors on the gates' learning rate and weight decay."""
    dropout: float = 0.0
    embedded: int = 0
    """The most units that each variable has to itself, before they meet."""

    def net(self, n_inputs: int, sources: Array, offset: Array, output: str, **options: Any) -> MLP:
        """The network to train. Of its `n_inputs`, it reads as many as `sources` has."""
        n = n_variables(sources)
        layers: list[Any] = [Columns(0, len(sources))] if len(sources) < n_inputs else []
        net = MLP.from_layers(n_inputs, [*layers, *self._layers(n, len(offset)), output], **options)
        net.biases[-1] = offset.astype(np.float32)
        if self.embedded:
            net.parameters["sources[0]"] = sources[:, None].astype(np.float32)
            net.parameters["owners[0]"] = np.repeat(np.arange(n, dtype=np.float32), self.embedded)
        return net

    def _layers(self, n: int, n_outputs: int) -> Iterator[Any]:
        """A weight's variance is 1 / fan, where each of the `n` variables counts once."""
        if self.embedded:
            start = _normal(1.5 / math.sqrt(self.embedded))
            yield from (Grouped(self.embedded * n, init=start, rate=EMBEDDING_RATE), "relu")
        for i, (fan, width) in enumerate(pairwise([n, *self.hidden, n_outputs])):
            start = _normal((LAST_SCALE if i == len(self.hidden) else 1) / math.sqrt(fan))
            if i == 0:
                yield Gated(width, self.gate_rate, self.gate_decay, init=start)
            else:
                yield from ("relu", Dropout(self.dropout), Dense(width, init=start))


DESIGNS = (
    Design((128,), 0.02, 0.2, gate_rate=6, gate_decay=4, dropout=0.1),
    Design((128, 128), 0.01, 0.15, gate_rate=5, gate_decay=2, dropout=0.05),
    Design((64, 64), 0.03, 0.3, gate_rate=10, gate_decay=1, dropout=0.03, embedded=4),
    Design((), 0.03, 0.05, gate_rate=6, gate_decay=4),
)


def as_plain(net: MLP) -> tuple[Architecture, Arrays]:
    """A network of dense layers alone that computes what a design's `net` does."""
    arrays = {name: to_numpy(array) for name, array in net.parameters.items()}
    network, plain = net._network, dict[str, Array]()
    dense = [x for x in leaves(network.layers, network.layout.root) if isinstance(x[0], Dense)]
    for i, (layer, place) in enumerate(dense):
        p = place.arrays(arrays)
        p = layer.plain(p, np) if isinstance(layer, Reweighted) else p
        plain |= {f"weights[{i}]": p["weights"], f"biases[{i}]": p["biases"]}
    sizes = [dense[0][1].n_inputs, *(place.n_outputs for _, place in dense)]
    return Architecture(sizes, ["relu"] * (len(dense) - 1) + [network.output]), plain


def n_variables(sources: Array) -> int:
    return int(sources.max()) + 1


def _normal(deviation: float) -> Any:
    return lambda rng, shape: rng.normal(0, deviation, shape)
