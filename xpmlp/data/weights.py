"""Turning weights for rows and for classes into the `s` of the equations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from xpmlp import validation
from xpmlp.arrays import Array, Arrays
from xpmlp.backend import to_numpy
from xpmlp.maths.activations import Sigmoid, Softmax
from xpmlp.maths.network import Network

ClassWeight: TypeAlias = Mapping[Any, float] | str | None


@dataclass(frozen=True)
class Tally:
    """The sums over some rows that weighting needs. Tallies of parts add up to the whole's."""

    rows: int = 0
    largest: float = 0.0
    totals: Array = 0.0
    """Each class's sum of weights, in units of the `largest`, so that no sum overflows."""
    weighted: bool = False

    def __add__(self, other: "Tally") -> "Tally":
        largest = max(self.largest, other.largest)
        totals = sum(x.totals * (x.largest / (largest or 1)) for x in (self, other))
        return Tally(self.rows + other.rows, largest, totals, self.weighted or other.weighted)


@dataclass(frozen=True)
class Weighting:
    """Each row's sample weight times its class's. By default, `classes` are numbered from 0."""

    network: Any
    """None will do, for weights in float64 and no `class_weight`."""
    class_weight: ClassWeight = None
    classes: list[Any] | None = None

    def tally(self, rows: Arrays) -> Tally:
        labels, s = self._read(rows)
        n_classes = 1 if self.class_weight is None else max(self.network.n_outputs, 2)
        totals = np.bincount(labels, (s / (s.max() or 1)).mean(axis=1), n_classes)
        weighted = rows.get("sample_weight") is not None or self.class_weight is not None
        return Tally(len(s), float(s.max()), totals, weighted)

    def products(self, rows: Arrays) -> Array:
        """The weights of all the `rows` as they come, in a column of float64."""
        labels, s = self._read(rows)
        return s * self.by_class(self.tally(rows))[labels, None]

    def relative(self, rows: Arrays, whole: Tally) -> Array:
        """The weights of some `rows`, scaled so that those of the `whole` have a mean of 1.

        Then only their ratios matter, whatever the batch size.
        """
        (labels, s), weights = self._read(rows), self.by_class(whole)
        weights = weights / weights.max()
        factors = weights * (whole.rows / (whole.totals @ weights))
        dtype = getattr(self.network, "dtype", float)
        return (s / whole.largest * factors[labels, None]).astype(dtype)

    def by_class(self, whole: Tally) -> Array:
        """The weight of each class, or a single 1 if there is no `class_weight`."""
        if self.class_weight is None:
            return np.ones(1)
        return _class_weights(self.class_weight, whole.totals, self.classes)

    def _read(self, rows: Arrays) -> tuple[Array, Array]:
        y, s = rows["y"], rows.get("sample_weight")
        plain = self.class_weight is None
        labels = np.zeros(y.shape[0], int) if plain else _labels(self.network, to_numpy(y))
        return labels, np.ones((y.shape[0], 1)) if s is None else s


def relative_weights(
    network: Network | None, data: Arrays, class_weight: ClassWeight = None
) -> Array:
    """The weights of rows that are all at hand, with a mean of 1, in a column on the host."""
    weighting = Weighting(network, class_weight)
    return weighting.relative(data, weighting.tally(data))


def mean_of_one(s: Array) -> Array:
    """A vector of sample weights, scaled to a mean of 1, in float64."""
    return relative_weights(None, {"y": s, "sample_weight": s[:, None]})[:, 0]


def check_any_weight(name: str, largest: float) -> None:
    if not largest:
        raise ValueError(f"{name} is 0 for every row. Give some row a weight above zero.")


def _labels(network: Network, y: Array) -> Array:
    binary = isinstance(network.output, Sigmoid) and network.n_outputs == 1
    if not (binary or isinstance(network.output, Softmax)):
        raise ValueError(
            "class_weight needs one class a row: a softmax, or one sigmoid. Use sample_weight."
        )
    return (y[:, 0] > 0.5 if binary else y[:, 0] if y.shape[1] == 1 else y.argmax(1)).astype(int)


def _class_weights(class_weight: ClassWeight, totals: Array, classes: list[Any] | None) -> Array:
    """The weight of each class. `totals` are the sums of the sample weights in each class."""
    classes = classes or list(range(len(totals)))
    if isinstance(class_weight, Mapping):
        if unknown := [name for name in class_weight if name not in classes]:
            raise ValueError(f"class_weight names {unknown}. Use the classes {classes}.")
        given = (validation.number(f"class_weight[{c!r}]", class_weight.get(c, 1)) for c in classes)
        weights = np.array(list(given))
    else:
        validation.one_of("class_weight", class_weight, ["balanced"])
        weights = totals.sum() / np.count_nonzero(totals) / np.where(totals, totals, np.inf)
    if not (weights * totals[: len(weights)]).any():
        raise ValueError(f"class_weight={class_weight!r} leaves every row 0. Raise some weight.")
    return weights
