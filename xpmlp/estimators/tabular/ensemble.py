"""A trained model: families of plain networks, each with a share in the answer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.estimators.tabular.encoding import Encoding
from xpmlp.maths.architecture import Architecture
from xpmlp.model.many import predict_many
from xpmlp.model.mlp import MLP

ROWS_AT_ONCE = 2**14
ROWS_A_TILE = 192
"""Rows are padded to whole tiles. Products round otherwise in a remnant, or on a few rows."""

Where = dict[str, Any]
"""The `backend`, `engine`, `precision` and `n_threads` of networks."""


def without_output(architecture: Architecture, parameters: Arrays) -> MLP:
    """The network with these parameters, on the host, whose `predict` gives its last z."""
    activations = [*architecture.activations[:-1], "identity"]
    arguments: Any = vars(architecture) | {"activations": activations, "loss": None}
    net = MLP(**arguments, init=lambda rng, shape: np.zeros(shape), seed=0, backend="numpy")
    net.parameters = parameters
    return net


def mean_z(nets: list[MLP], x: Array, where: Where) -> Array:
    """The mean output of networks of one shape, which read the first columns of `x`."""
    for net in nets:
        for name, value in where.items():
            if getattr(net, name) != value:  # Assigning it drops the network's compiled steps.
                setattr(net, name, value)
    tiles = np.pad(x[:, : nets[0].sizes[0]], [(0, -len(x) % ROWS_A_TILE), (0, 0)])
    return predict_many(nets, tiles).mean(axis=0, dtype=float)[: len(x)]


@dataclass
class Family:
    """The trained networks of one design, each `without_output`."""

    architecture: Architecture
    members: list[MLP]
    share: float
    """The family's weight in the blend."""


@dataclass
class Ensemble:
    encoding: Encoding
    families: list[Family]
    offset: Array

    def outputs(self, variables: Array, where: Where) -> Array:
        """The blended z, in float64."""
        firsts, places = _distinct(variables)
        z = np.tile(self.offset, (len(firsts), 1))
        for start in range(0, len(z), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            x = self.encoding.inputs(variables, firsts[rows])
            for family in self.families:
                z[rows] += family.share * (mean_z(family.members, x, where) - self.offset)
        return z[places]


def _distinct(variables: Array) -> tuple[Array, Array]:
    """The number of each distinct row, in an order of their own, and each row's place among them.

    NumPy's rounding of a row's product depends on where in the batch it lies.
    """
    rows = np.ascontiguousarray(np.pad(variables, [(0, 1), (0, 0)]).T)  # There may be none.
    keys = rows.view(f"V{rows.shape[1] * rows.itemsize}")[:, 0]
    return np.unique(keys, return_index=True, return_inverse=True)[1:]
