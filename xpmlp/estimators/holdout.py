"""Validation rows: choosing those that early stopping holds out, and scoring them."""

import math
from collections.abc import Callable

import numpy as np
from sklearn.model_selection import train_test_split

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import Backend, to_numpy
from xpmlp.data.holdout import hold_out_exactly
from xpmlp.data.weights import relative_weights
from xpmlp.engines import Launcher
from xpmlp.engines.step import CompiledStep
from xpmlp.estimators.inputs import placed
from xpmlp.maths.network import Network
from xpmlp.sparse import take_rows
from xpmlp.training.hooks import Validation
from xpmlp.training.limits import rows_per_step
from xpmlp.training.state import DivergenceError
from xpmlp.training.steps import Evaluate, Predict


class Scorer:
    """Scores parameters on `rows`. Higher is better, so with no `score` the loss is negated."""

    def __init__(
        self,
        network: Network,
        rows: Arrays,
        launcher: Launcher,
        score: Callable[[Array, Array, Array], float] | None,
    ) -> None:
        self._launcher, self._score, self._y, self._s = launcher, score, rows["y"], None
        if (s := rows.get("sample_weight")) is not None:
            if not s.any():
                raise ValueError("Every validation row has a sample weight of 0. Drop such rows.")
            self._s, rows = s[:, 0], {**rows, "sample_weight": relative_weights(network, rows)}
        self._rows, self._size = placed(rows, launcher.backend), rows_per_step(network, rows["x"])
        self._step = CompiledStep(Predict(network, checked=True) if score else Evaluate(network))
        self._validation = Validation(self._step, self._rows, launcher)

    def __call__(self, parameters: Arrays) -> float:
        if not math.isfinite(figure := self._figure(parameters)):
            raise DivergenceError(f"the validation score was {figure}")
        return figure

    def _figure(self, parameters: Arrays) -> float:
        if self._score is None:
            return -self._validation.score(parameters)["loss"]
        self._step, state = self._step.renewed(self._step.step), {"parameters": parameters}
        a = to_numpy(self._step.call({"x": self._rows["x"]}, state, self._launcher, self._size))
        with np.errstate(all="ignore"):  # An overflow is reported as divergence.
            return self._score(a, self._y, self._s) if np.isfinite(a).all() else math.nan


def hold_out(
    data: Arrays, labels: Array, fraction: float, rng: np.random.RandomState, backend: Backend
) -> tuple[Arrays, Arrays]:
    """The data to train on, and the data to validate on. Only "x" is on `backend`."""

    def part(rows: Array) -> Arrays:
        with backend.active():
            x = take_rows(data["x"], backend.asarray(rows), xp=backend.xp)
        return {name: x if name == "x" else array[rows] for name, array in data.items()}

    kept, held = split_rows(data["x"].shape[0], labels, fraction, rng)
    return part(kept), part(held)


def split_rows(
    n_rows: int, labels: Array | None, fraction: float, rng: np.random.RandomState
) -> tuple[Array, Array]:
    """Rows to train on, and rows to hold out. With `labels`, each class keeps its share."""
    n_held = math.ceil(fraction * n_rows)
    classes, counts = np.unique(np.zeros(n_rows) if labels is None else labels, return_counts=True)
    if not 2 <= n_held <= n_rows - len(counts):
        raise ValueError(
            f"The validation set is too {'small' if n_held < 2 else 'large'}: validation_fraction="
            f"{fraction} holds out {n_held} of n_samples={n_rows} rows. It needs 2 or more, and "
            "must leave a row of each class. Change it, add rows, or set early_stopping=False."
            + (_of_lone_rows(classes, counts) if len(counts) > 1 and 1 in counts else "")
        )
    if len(counts) <= 2 and counts.min() >= 2:  # These are the rows that scikit-learn would choose.
        rows = train_test_split(
            np.arange(n_rows), test_size=fraction, stratify=labels, random_state=rng
        )
        if labels is None or len(np.unique(labels[rows[0]])) == len(counts):
            return rows[0], rows[1]
    held = hold_out_exactly(np.asarray(labels), n_held, rng)
    return np.setdiff1d(np.arange(n_rows), held), held


def _of_lone_rows(classes: Array, counts: Array) -> str:
    """A sentence on classes of one row, in scikit-learn's words: two classes are False and True."""
    names = (classes > 0 if classes.max() == 1 else classes)[counts == 1].astype(str).tolist()
    return (
        " The least populated classes in y have only 1 member. "
        f"Classes with too few members are: {names}, by their places in sorted order."
    )
