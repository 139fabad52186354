"""Estimators that take a table as it is.

A table goes through `frames` (any library's, to columns), `columns` (each, to variables) and
`encoding` (those, to a network's inputs). Then `training` makes one of the `members` for each of
the `designs` and `folds`, by the `recipe`, and `blend` weighs them. The result is an `ensemble`.
"""

from xpmlp.extras import extra

extra("pandas", "tabular")

from xpmlp.estimators.tabular.classifier import TabularClassifier  # noqa: E402
from xpmlp.estimators.tabular.regressor import TabularRegressor  # noqa: E402

__all__ = ["TabularClassifier", "TabularRegressor"]
