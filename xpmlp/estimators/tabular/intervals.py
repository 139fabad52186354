"""Prediction intervals, from the errors on rows that the networks were not trained on."""

from typing import NamedTuple, Self

import numpy as np

from xpmlp.arrays import Array

LEVELS = np.linspace(0, 1, 401)
MOST_KNOTS, FEWEST_ROWS_A_KNOT = 8, 100


class Errors(NamedTuple):
    """How errors are spread. Their size may vary with the prediction, as it does for prices."""

    knots: Array
    sizes: Array
    """The mean absolute error of the predictions near each knot."""
    quantiles: Array
    """At evenly spaced levels from 0 to 1, the quantiles of an error over its size."""
    widest: Array
    """In shape (1,), the chance that a new error lies between the least and the greatest seen."""

    @classmethod
    def of(cls, predicted: Array, truth: Array) -> Self:
        n_knots, errors = min(len(truth) // FEWEST_ROWS_A_KNOT or 1, MOST_KNOTS), truth - predicted
        bins = np.array_split(np.argsort(predicted, kind="stable"), n_knots)
        knots = np.array([np.median(predicted[rows]) for rows in bins])
        sizes = np.array([np.abs(errors[rows]).mean() for rows in bins]).clip(min=1e-12)
        # By Weibull's rule, a new error falls under the quantile for p with a chance of p.
        scaled = errors / np.interp(predicted, knots, sizes)
        widest = np.array([(len(errors) - 1) / (len(errors) + 1)])
        return cls(knots, sizes, np.quantile(scaled, LEVELS, method="weibull"), widest)

    def interval(self, predicted: Array, coverage: float) -> Array:
        """The low and the high end for each prediction, in shape (rows, 2)."""
        if coverage > self.widest[0]:
            raise ValueError(
                f"coverage={coverage} is too high for the few rows that this model held out. "
                f"Pass at most {np.floor(1e4 * self.widest[0]) / 1e4}, or train on more rows."
            )
        ends = np.interp([(1 - coverage) / 2, (1 + coverage) / 2], LEVELS, self.quantiles)
        return predicted[:, None] + np.outer(np.interp(predicted, self.knots, self.sizes), ends)

    def is_sound(self) -> bool:
        return bool(
            all(isinstance(x, np.ndarray) and x.dtype == float and x.ndim == 1 for x in self)
            and all(np.isfinite(x).all() for x in self)
            and 0 < len(self.knots) == len(self.sizes)
            and (len(self.quantiles), len(self.widest)) == (len(LEVELS), 1)
        )
