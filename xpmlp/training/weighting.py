"""Turning weights for rows and for classes into the `s` of the equations."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from xpmlp.arrays import Array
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
    binary = isinstance(network.output, Sigmoid) and network.n_outputs == 1
    if not (binary or isinstance(network.output, Softmax)):
        raise ValueError(
            "class_weight needs one class a row: a softmax, or one sigmoid. Use sample_weight."
        )
    y, s = to_numpy(y), np.ones(y.shape[0]) if s is None else to_numpy(s)[:, 0]
    labels = (y[:, 0] > 0.5 if binary else y[:, 0] if y.shape[1] == 1 else y.argmax(1)).astype(int)
    classes = classes or list(range(max(network.n_outputs, 2)))
    if isinstance(class_weight, Mapping):
        if unknown := [name for name in class_weight if name not in classes]:
            raise ValueError(f"class_weight names {unknown}. Use the classes {classes}.")
        given = (settings.number(f"class_weight[{c!r}]", class_weight.get(c, 1)) for c in classes)
        weights = np.array(list(given))
    else:
        settings.look_up("class_weight", class_weight, {"balanced": None})
        totals = np.bincount(labels, s, len(classes))
        weights = totals.sum() / np.count_nonzero(totals) / np.where(totals, totals, np.inf)
    if not (s := s * weights[labels]).any():
        raise ValueError(f"class_weight={class_weight!r} leaves every row 0. Raise some weight.")
    return backend.asarray(s[:, None])
