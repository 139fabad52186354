"""scikit-learn estimators, over the same training loop and engines as `MLP`."""

from typing import Any

from xpmlp.extras import extra
from xpmlp.forks import import_late

extra("sklearn", "sklearn")

from xpmlp.estimators.classifier import MLPClassifier  # noqa: E402
from xpmlp.estimators.regressor import MLPRegressor  # noqa: E402

__all__ = ["MLPClassifier", "MLPRegressor"]


def __getattr__(name: str) -> Any:
    """The tabular estimators need pandas too, so they are loaded when asked for."""
    if name not in ("TabularClassifier", "TabularRegressor"):
        raise AttributeError(f"module 'xpmlp.estimators' has no attribute {name!r}")
    return getattr(import_late("xpmlp.estimators.tabular"), name)
