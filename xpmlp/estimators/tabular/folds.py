"""Which rows count, and which of them each network is trained and validated on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold

from xpmlp.arrays import Array
from xpmlp.data.weights import mean_of_one

FEWEST_TO_VALIDATE = 30


@dataclass(frozen=True)
class Folds:
    """The rows, fold after fold. The first folds come again at the end.

    So whatever is outside a fold is one slice, and no copy: in `a b c d e a`, b's is `c d e a`.
    """

    rows: Array
    edges: list[int]
    """Where each fold that is validated on begins, and where the last of them ends."""
    n_rows: int
    """Without those that come again."""

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def validated(self) -> bool:
        return self.edges[-1] > 0

    def inside(self, fold: int) -> slice:
        return slice(self.edges[fold], self.edges[fold + 1])

    def outside(self, fold: int) -> slice:
        return slice(self.edges[fold + 1], self.edges[fold] + self.n_rows)

    @property
    def most_outside(self) -> int:
        """The most rows that any network is trained on."""
        return self.n_rows - int(np.diff(self.edges).min())


def in_folds(y: Array, groups: Array | None, n_folds: int, n_used: int) -> Folds:
    """Each has whole `groups`, or else its share of any target. Of too few rows, each is empty."""
    if len(y) < FEWEST_TO_VALIDATE:
        return Folds(np.arange(len(y)), [0] * (n_used + 1), len(y))
    if groups is None:
        by_target = np.argsort(y, kind="stable")
        folds = [np.sort(by_target[fold::n_folds]) for fold in range(n_folds)]
    else:
        splits = GroupKFold(min(n_folds, groups.max() + 1)).split(y, groups=groups)
        folds = [inside for _, inside in splits]
    used = folds[:n_used]
    edges = np.cumsum([0, *map(len, used)]).tolist()
    return Folds(np.concatenate([*folds, *used[:-1]]), edges, len(y))


def numbered(groups: Array | None, rows: Array) -> Array | None:
    """The groups of these rows, numbered from 0 as they are met."""
    if groups is None:
        return None
    numbers, distinct = pd.factorize(groups[rows])
    if len(distinct) < 2 and len(rows) >= FEWEST_TO_VALIDATE:
        raise ValueError(
            "All the rows are in one group, so none can be held out. Pass two or more."
        )
    return numbers


def chosen_rows(
    series: list[Any], y: Array, s: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The rows that have any weight, in a random order, and their weights, with a mean of 1.

    If only a few differ, equal ones are merged: no fold of such a table would be new.
    """

    def hashes(rows: Array) -> Array:
        frame = pd.DataFrame({i: x.iloc[rows].astype(str).array for i, x in enumerate(series)})
        return pd.util.hash_pandas_object(frame.assign(y=y[rows]), index=False).to_numpy()

    rows = np.flatnonzero(s)
    rows = rows[rng.spawn(1)[0].permutation(len(rows))]
    samples = rows[: 2 * FEWEST_TO_VALIDATE], rows[:4096], rows  # The first usually settles it.
    if any(len(np.unique(hashes(sample))) >= FEWEST_TO_VALIDATE for sample in samples):
        return rows, mean_of_one(s[rows])
    _, first, places = np.unique(hashes(rows), return_index=True, return_inverse=True)
    return rows[first], mean_of_one(np.bincount(places, s[rows] / s.max()))
