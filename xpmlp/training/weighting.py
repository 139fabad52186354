"""Turning weights for rows and for classes into the `s` of the equations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import Backend, to_numpy
from xpmlp.maths import settings
from xpmlp.maths.activations import Sigmoid, Softmax
from xpmlp.maths.network import Network

ClassWeight: TypeAlias = Mapping[Any, float] | str | None


def mean_of_one(s: Array, dtype: str, backend: Backend) -> Array:
    """So that only the ratios of weights matter, whatever the batch size."""
    with backend.active():
        s = s / backend.xp.max(s)
        return backend.asarray(s / backend.xp.mean(s), dtype)


def weigh_classes(
    network: Network,
    backend: Backend,
    y: Array,
    class_weight: ClassWeight,
    s: Array | None,
    classes: list[Any] | None = None,
) -> Array:
    """`s`, or ones, times the weight of each row's class. By default, classes are numbered."""
    labels = _labels(network, to_numpy(y))
    s = np.ones(y.shape[0]) if s is None else to_numpy(s)[:, 0]
    totals = np.bincount(labels, s, max(network.n_outputs, 2))
    return backend.asarray((s * _class_weights(class_weight, totals, classes)[labels])[:, None])


def check_any_weight(name: str, largest: float) -> None:
    if not largest:
        raise ValueError(f"{name} is 0 for every row. Give some row a weight above zero.")


@dataclass(frozen=True)
class Tally:
    """The sums that weighting needs, for rows that are never all in one place."""

    rows: int = 0
    largest: float = 0.0
    totals: Array = 0.0
    """Of the weights in each class, in units of the `largest`, so that no sum overflows."""
    weighted: bool = False

    def __add__(self, other: "Tally") -> "Tally":
        largest = max(self.largest, other.largest)
        totals = sum(x.totals * (x.largest / (largest or 1)) for x in (self, other))
        return Tally(self.rows + other.rows, largest, totals, self.weighted or other.weighted)


@dataclass(frozen=True)
class Weighting:
    """`weigh_classes` and `mean_of_one`, a window of rows at a time."""

    network: Network
    class_weight: ClassWeight

    def tally(self, rows: Arrays) -> Tally:
        labels, s = self._read(rows)
        n_classes = 1 if self.class_weight is None else max(self.network.n_outputs, 2)
        totals = np.bincount(labels, s / (s.max() or 1), n_classes)
        weighted = "sample_weight" in rows or self.class_weight is not None
        return Tally(len(s), float(s.max()), totals, weighted)

    def factors(self, whole: Tally) -> Array:
        """For each class, what gives the weights of all the rows a mean of 1."""
        weights = np.ones(1)
        if self.class_weight is not None:
            weights = _class_weights(self.class_weight, whole.totals, None)
        weights = weights / weights.max()
        return weights * (whole.rows / (whole.totals @ weights))

    def weigh(self, rows: Arrays, whole: Tally, factors: Array) -> Array:
        labels, s = self._read(rows)
        return (s / whole.largest * factors[labels]).astype(self.network.dtype)[:, None]

    def _read(self, rows: Arrays) -> tuple[Array, Array]:
        y, s = rows["y"], rows.get("sample_weight")
        labels = np.zeros(len(y), int) if self.class_weight is None else _labels(self.network, y)
        return labels, np.ones(len(y)) if s is None else s[:, 0]


def _labels(network: Network, y: Array) -> Array:
    binary = isinstance(network.output, Sigmoid) and network.n_outputs == 1
    if not (binary or isinstance(network.output, Softmax)):
        raise ValueError(
            "class_weight needs one class a row: a softmax, or one sigmoid. Use sample_weight."
        )
    return (y[:, 0] > 0.5 if binary else y[:, 0] if y.shape[1] == 1 else y.argmax(1)).astype(int)


def _class_weights(class_weight: ClassWeight, totals: Array, classes: list[Any] | None) -> Array:
    """`totals` are the sums of the sample weights in each class."""
    classes = classes or list(range(len(totals)))
    if isinstance(class_weight, Mapping):
        if unknown := [name for name in class_weight if name not in classes]:
            raise ValueError(f"class_weight names {unknown}. Use the classes {classes}.")
        given = (settings.number(f"class_weight[{c!r}]", class_weight.get(c, 1)) for c in classes)
        weights = np.array(list(given))
    else:
        settings.look_up("class_weight", class_weight, {"balanced": None})
        weights = totals.sum() / np.count_nonzero(totals) / np.where(totals, totals, np.inf)
    if not (weights * totals[: len(weights)]).any():
        raise ValueError(f"class_weight={class_weight!r} leaves every row 0. Raise some weight.")
    return weights
