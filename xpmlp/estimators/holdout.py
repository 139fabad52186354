"""Choosing the rows that early stopping holds out."""

import math

import numpy as np
from sklearn.model_selection import train_test_split

from xpmlp.arrays import Array


def split_rows(
    n_rows: int, labels: Array | None, fraction: float, rng: np.random.RandomState
) -> tuple[Array, Array]:
    """Rows to train on, and rows to hold out. With `labels`, each class keeps its share."""
    n_held = math.ceil(fraction * n_rows)
    counts = np.array([n_rows]) if labels is None else np.unique(labels, return_counts=True)[1]
    if not 2 <= n_held <= n_rows - len(counts):
        raise ValueError(
            f"The validation set is too {'small' if n_held < 2 else 'large'}: validation_fraction="
            f"{fraction} holds out {n_held} of n_samples={n_rows} rows. It needs 2 or more, and "
            "must leave a row of each class. Change it, add rows, or set early_stopping=False."
        )
    if len(counts) <= 2 and counts.min() >= 2:  # These are the rows that scikit-learn would choose.
        rows = train_test_split(
            np.arange(n_rows), test_size=fraction, stratify=labels, random_state=rng
        )
        return rows[0], rows[1]
    return _every_few(np.asarray(labels), n_held, rng)


def _every_few(labels: Array, n_held: int, rng: np.random.RandomState) -> tuple[Array, Array]:
    """Evenly spaced rows from a list by class. The first of each class is always trained on."""
    shuffled = rng.permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    spare = by_class[1:][np.diff(labels[by_class]) == 0]
    held = spare[((np.arange(n_held) + rng.uniform()) * len(spare) / n_held).astype(int)]
    return np.setdiff1d(shuffled, held), held
