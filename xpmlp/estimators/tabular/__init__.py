"""Estimators that take a table as it is.

A table goes through `frames` (any library's, to columns), `columns` (each, to numbers) and
`encoding` (those, to a network's inputs). `recipe` says which networks there are, `members` trains
each, and `blend` joins their answers.
"""

from xpmlp.extras import extra

extra("pandas", "tabular")

from xpmlp.estimators.tabular.classifier import TabularClassifier  # noqa: E402
from xpmlp.estimators.tabular.regressor import TabularRegressor  # noqa: E402

__all__ = ["TabularClassifier", "TabularRegressor"]
