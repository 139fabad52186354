"""`TabularRegressor`."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin

from xpmlp.arrays import Array
from xpmlp.estimators.tabular.base import BaseTabular
from xpmlp.estimators.tabular.folds import FEWEST_TO_VALIDATE
from xpmlp.estimators.tabular.held_out import HeldOut
from xpmlp.estimators.tabular.intervals import Errors
from xpmlp.estimators.tabular.parsing import factorized
from xpmlp.estimators.tabular.training import Targets
from xpmlp.io.cells import read_cells
from xpmlp.validation import number


class TabularRegressor(RegressorMixin, BaseTabular):
    __doc__ = f"""A number from a raw table, with no tuning. It minimises squared error.
    {BaseTabular.__doc__}"""

    _centre: float
    _spread: float
    _floor: float | None = None
    """Half of the least target, if none was negative."""
    _errors: dict[str, Array] | None = None
    """The fields of an `Errors`, in standardised units."""

    def predict(self, X: Any) -> Array:
        """Predictions in the targets' units. Columns are matched by name, if they have names.

        If no target was negative, none of these is below half of the least.
        """
        return self._in_units(self._outputs(X)[:, 0])

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Low and high ends, in shape (rows, 2), that hold the share `coverage` of the targets.

        They come from the errors on held-out rows, so they are for rows like those of training.
        """
        coverage, z = number("coverage", coverage, 0, 1, strict=True), self._outputs(X)[:, 0]
        if self._errors is None:
            raise ValueError(
                "This model has no held-out errors to make intervals from. Train it again, on "
                f"{FEWEST_TO_VALIDATE} or more rows that differ."
            )
        return self._in_units(Errors(**self._errors).interval(z, coverage))

    def _in_units(self, z: Array) -> Array:
        y = z * self._spread + self._centre
        return y if self._floor is None else y.clip(min=self._floor)

    def _from_held_out(self, held_out: HeldOut) -> dict[str, Any]:
        z, y = held_out.answers()
        return {"_errors": Errors.of(z[:, 0], y[:, 0])._asdict()}

    def _read_targets(self, label: str, y: Array) -> tuple[Array, dict[str, Any]]:
        try:
            if y.dtype.kind in "cmM":
                raise TypeError(f"it has dtype {y.dtype}")
            y = _from_text(y) if pd.api.types.infer_dtype(y) == "string" else y.astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{label} is not real numbers ({error}). Convert it, or use TabularClassifier."
            ) from None
        if not (finite := np.isfinite(y)).all():
            raise ValueError(
                f"{label} holds infinity or NaN, first in row {finite.argmin()}. Drop such rows."
            )
        return y, {}

    def _targets(
        self, y: Array, s: Array, fitted: dict[str, Any]
    ) -> tuple[Targets, dict[str, Any]]:
        size = float(np.abs(y).max()) or 1.0  # So that no square overflows.
        centre = np.average(y / size, weights=s)
        spread = np.sqrt(np.average((y / size - centre) ** 2, weights=s))
        # Only a row of next to no weight can lie so far out, where its square would overflow.
        z = ((y / size - centre) / (spread or 1.0)).clip(-1e6, 1e6).astype(np.float32)[:, None]
        scaling = {"_centre": float(centre * size), "_spread": float(spread * size)}
        scaling |= {"_floor": float(y.min() / 2)} if y.min() >= 0 else {}
        return Targets(z, z, np.zeros(1), "identity"), scaling


def _from_text(y: Array) -> Array:
    codes, texts = factorized(pd.Series(y, dtype=object))
    values, _ = read_cells(texts, "number", {"decimal": "."}, {})
    if np.isnan(values).any():
        raise ValueError(f"it holds {texts[np.isnan(values).argmax()]!r}")
    return values[codes]
