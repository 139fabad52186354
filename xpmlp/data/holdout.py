"""Holding rows out so that each class keeps its share of them, and a row to train on."""

import numpy as np

from xpmlp.arrays import Array


def hold_out(labels: Array, share: float, seed: int) -> Array:
    """True for about `share` of the rows of each class."""
    rows, places = _by_class(labels, np.argsort(np.random.default_rng(seed).random(len(labels))))
    sizes = np.unique(labels, return_counts=True)[1]
    held = np.zeros(len(labels), bool)
    held[rows] = places < np.repeat(np.minimum(np.rint(share * sizes), sizes - 1), sizes)
    return held


def hold_out_exactly(labels: Array, n_held: int, rng: "np.random.RandomState") -> Array:
    """The numbers of exactly `n_held` rows, evenly spaced among the classes."""
    rows, places = _by_class(labels, rng.permutation(len(labels)))
    spare = rows[places > 0]
    return spare[((np.arange(n_held) + rng.uniform()) * len(spare) / n_held).astype(int)]


def _by_class(labels: Array, shuffled: Array) -> tuple[Array, Array]:
    """The `shuffled` rows sorted by class, and the place of each within its class."""
    rows = shuffled[np.argsort(labels[shuffled], kind="stable")]
    return rows, np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
