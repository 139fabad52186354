"""Choosing each family's share in the answer, on rows that its networks were not trained on."""

import numpy as np
from scipy.optimize import minimize

from xpmlp.arrays import Array
from xpmlp.maths import objective
from xpmlp.maths.network import Network

EVENNESS = 10.0
"""A penalty on unequal or large shares, in units of one row's loss. Only few rows feel it."""
LARGEST_SHARE = 4.0
MOST_CELLS = 2**20


def loss_and_slope(network: Network, z: Array, y: Array, s: Array | None) -> tuple[float, Array]:
    """The mean loss and its gradient dz, for the last layer's `z`, targets `y` and weights `s`."""
    a = network.output.forward(z, xp=np)
    given = z, a, objective.targets(network, a, y, s, xp=np)
    return float(objective.mean_loss(network, *given, xp=np)), objective.dz(network, *given, xp=np)


def shares(network: Network, outputs: Array, offset: Array, y: Array, s: Array) -> Array:
    """The w >= 0 for which z = offset + sum(w * (outputs - offset)) has the lowest loss.

    `outputs` is (families, rows, outputs), and `offset` is the z that knows nothing of a row.
    The shares need not sum to 1, so they also set how sure the answers are.
    """
    rows = slice(max(MOST_CELLS // outputs.shape[2], 1000))
    leads, y, s = outputs[:, rows] - offset, y[rows], s[rows]
    even = np.full(len(leads), 1 / len(leads))

    def loss(w: Array) -> tuple[float, Array]:
        value, dz = loss_and_slope(network, offset + np.tensordot(w, leads, 1), y, s)
        return value, np.tensordot(leads, dz, 2)

    # A squared error has no natural unit, as a log loss has. Its own size serves.
    unit = 1.0 if network.loss.link else max(2 * loss(even)[0], 1e-12)

    def penalised(w: Array) -> tuple[float, Array]:
        # How far w is from even shares that sum to at most 1.
        (value, dw), away = loss(w), w - min(w.mean(), even[0])
        strength = EVENNESS / len(y)
        return value / unit + strength * away @ away, dw / unit + 2 * strength * away

    return minimize(penalised, even, jac=True, bounds=[(0, LARGEST_SHARE)] * len(even)).x
