"""How much each column matters: the rise in the held-out loss when its values are shuffled."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xpmlp.arrays import Array
from xpmlp.model.mlp import MLP

FEWEST_ROWS, MOST_ROWS, MOST_CELLS = 100, 4000, 2**16
"""The rows that are shuffled: more of a narrow table, so that the cost stays small."""


class Part(NamedTuple):
    """A network, its share in the blend, and the rows of a sample that it was not trained on."""

    net: MLP
    share: float
    rows: Array


def n_sampled(n_rows: int, n_columns: int) -> int:
    return max(min(n_rows, MOST_CELLS // n_columns, MOST_ROWS), FEWEST_ROWS)


def importances(
    parts: Sequence[Part],
    x: Array,
    inputs: Sequence[Array],
    offset: Array,
    loss: Callable[[Array], float],
    rng: np.random.Generator,
) -> Array:
    """Each column's share of all the rises in `loss(z)`. `inputs` has its places in a row of `x`.

    A network's first z is linear in `x`, so a column costs no pass over the others' inputs.
    """
    firsts = [x[rows, : net.sizes[0]] @ net.weights[0] + net.biases[0] for net, _, rows in parts]

    def loss_after_shuffling(places: Array) -> float:
        change, z = (
            x[:, places][rng.permutation(len(x))] - x[:, places],
            np.tile(offset, (len(x), 1)),
        )
        for (net, share, rows), first in zip(parts, firsts, strict=True):
            read = places < net.sizes[0]
            moved = first + change[rows][:, read] @ net.weights[0][places[read]]
            z[rows] += share * (_last_z(net, moved) - offset)
        return loss(z)

    usual = loss_after_shuffling(np.empty(0, int))
    rises = np.array([loss_after_shuffling(x) - usual if len(x) else 0.0 for x in inputs]).clip(0)
    return rises / (rises.sum() or 1)


def _last_z(net: MLP, z: Array) -> Array:
    for activation, w, b in zip(net.activations, net.weights[1:], net.biases[1:], strict=False):
        z = activation.forward(z, xp=np) @ w + b
    return z
