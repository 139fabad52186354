"""Noticing that rows to predict are unlike those of training, as when columns were swapped."""

import warnings
from collections import Counter
from itertools import permutations
from typing import Any

import numpy as np
from scipy.stats import betabinom

from xpmlp.arrays import Array
from xpmlp.estimators.tabular.columns import Column

MESSAGE = "These rows are unlike those of training"
CHANCE = 0.001
"""At most about this share of the tables that are like training's get a warning."""
MOST_NAMED, MOST_COMPARED = 5, 100


class Surprises:
    """Counts of the values that are unseen, missing or out of range, over any number of rows."""

    def __init__(self, columns: list[Column]) -> None:
        self._columns, self._n_rows = columns, 0
        self._counts = Counter[tuple[int, str]]()
        self._examples: dict[tuple[int, str], str] = {}

    def read(self, series: list[Any]) -> list[Array]:
        """The variables of the columns, whose surprises are counted on the way."""
        variables = []
        for i, (column, x) in enumerate(zip(self._columns, series, strict=True)):
            variables += (read := column.read(x))
            for what, rows in column.surprises(x, read[0]).items():
                if count := int(np.count_nonzero(rows)):
                    self._counts[i, what] += count
                    self._examples.setdefault((i, what), str(x.iloc[rows.argmax()])[:60])
        self._n_rows += len(series[0]) if series else 0
        return variables

    def warn(self) -> None:
        swapped = self._swapped()
        found = [
            f"in {self._columns[i].name!r}, {count:,} of {self._n_rows:,} values are {what}, "
            f"such as {self._examples[i, what]!r}"
            for (i, what), count in self._counts.most_common()
            if (i, what) in swapped or self._is_far_more(count, self._columns[i], what)
        ]
        if found:
            more = f"; and {len(found) - MOST_NAMED:,} more" * (len(found) > MOST_NAMED)
            warnings.warn(
                f"{MESSAGE}: {'; '.join(found[:MOST_NAMED])}{more}. Check for swapped columns, "
                "other spellings or other units.",
                stacklevel=4,
            )

    def _swapped(self) -> set[tuple[int, str]]:
        """Two columns that hold only each other's levels. One row is enough to show that."""
        lost = [key for key, n in self._counts.items() if (key[1], n) == ("unseen", self._n_rows)]
        levels = {key: set(self._columns[key[0]].levels) for key in lost[:MOST_COMPARED]}
        pairs = permutations(levels, 2)
        return {
            a for a, b in pairs if self._examples[a] in levels[b] and self._examples[b] in levels[a]
        }

    def _is_far_more(self, count: int, column: Column, what: str) -> bool:
        """Whether `count` is both several times what training suggests, and beyond chance."""
        # Laplace's rule of succession. A range has two ends, so it counts as left once already.
        met = column.expected.get(what, 1) + 1
        others = max(column.expected["rows"] + 2 - met, 1)
        share = met / (met + others)
        return count > self._n_rows * min(3 * share + 0.05, (1 + share) / 2) and bool(
            betabinom.sf(count - 1, self._n_rows, met, others) < CHANCE / len(self._columns)
        )
