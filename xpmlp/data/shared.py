"""The rows of many networks on one card, where they are checked and held only once."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, Backend, to_numpy
from xpmlp.data import checks
from xpmlp.data.sparse import first_layer, is_sparse
from xpmlp.data.weights import ClassWeight, relative_weights
from xpmlp.engines.interface import Picked
from xpmlp.maths.network import Network


class SharedRows(NamedTuple):
    """What one network reads. `once(key, make, held)` remembers its answers for all of them."""

    network: Network
    backend: Backend
    once: Callable[..., Any]

    def inputs(self, x: Array, name: str = "x") -> Array:
        """What `checks.inputs` gives, with the values unread."""
        network = self.network
        key = id(x), network.n_inputs, is_sparse(x) and self._form()
        make = partial(checks.inputs, network, self.backend, x, name, finite=False)
        return self.once(("inputs", *key), make, x)

    def dataset(
        self, parts: tuple[Array, ...], rows: Array, prefix: str = "", by_class: ClassWeight = None
    ) -> Arrays:
        """What `checks.dataset` gives for x, y and any weights; or for some `rows` of them."""
        x, y, weights = (*parts, None)[:3]
        masks = weights if getattr(weights, "ndim", 2) == 2 else None  # They may excuse a NaN.

        def checked() -> Arrays:
            inputs = self.inputs(x, f"{prefix}x")
            return checks.dataset(self.network, self.backend, inputs, y, masks, prefix)

        key = "dataset", self._form(), id(x), id(y), id(masks)
        data: Arrays = self.once(key, checked, parts)
        if weights is not None or by_class is not None:
            whose = *key, id(weights), id(by_class), id(rows)
            make = partial(self._weights, data["y"], weights, rows, prefix, by_class)
            data = {**data, "sample_weight": self.once(whose, make, (weights, by_class, rows))}
        return data if rows is None else {name: Picked(x, rows) for name, x in data.items()}

    def _weights(self, y: Array, given: Array, rows: Array, prefix: str, by_class: Any) -> Array:
        """A weight for each row of `y`, with a mean of 1 among the `rows`."""
        name, chosen = f"{prefix}sample_weight", slice(None) if rows is None else rows
        data = {"y": self.once(("host", id(y)), partial(to_numpy, y), y)[chosen]}
        if given is not None:
            s = checks.matrix(name, given, y.shape[0], NUMPY)[chosen]
            data["sample_weight"] = checks.sample_weights(s, name, len(s), network=self.network)
        relative = relative_weights(self.network, data, by_class)
        if rows is None:
            return self.backend.asarray(relative)
        spread = np.zeros((y.shape[0], relative.shape[1]), relative.dtype)
        spread[rows] = relative
        return spread

    def _form(self) -> tuple[Any, ...]:
        """All that the checks on data read of a network."""
        network, loss = self.network, self.network.loss
        first = type(first_layer(network))
        inputs = network.n_inputs, network.input_scale, tuple(network.layout.ids), first
        outputs = network.n_outputs, type(network.output)
        return network.dtype, inputs, outputs, type(loss), tuple(loss.targets), loss.target_width
