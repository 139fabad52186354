"""scikit-learn estimators, over the same training loop and engines as `MLP`."""

from xpmlp.extras import extra

extra("sklearn", "sklearn")

from xpmlp.estimators.classifier import MLPClassifier  # noqa: E402
from xpmlp.estimators.regressor import MLPRegressor  # noqa: E402

__all__ = ["MLPClassifier", "MLPRegressor"]
