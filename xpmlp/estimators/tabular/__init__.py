"""Estimators that take a table as it is.

A table goes through `frames` (any library's, to columns), `columns` (each, to variables) and
`encoding` (those, to a network's inputs). Then `training` fits a network for each of the `designs`
and `folds`, by the `recipe`. The `held_out` rows give the `blend`, the `importances` and the
`intervals`. The result is an `ensemble`.
"""

from xpmlp.extras import extra

extra("pandas", "tabular")

from xpmlp.estimators.tabular.classifier import TabularClassifier  # noqa: E402
from xpmlp.estimators.tabular.regressor import TabularRegressor  # noqa: E402

__all__ = ["TabularClassifier", "TabularRegressor"]
