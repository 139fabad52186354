"""scikit-learn estimators, over the same training loop and engines as `MLP`."""

from xpmlp.estimators.classifier import MLPClassifier
from xpmlp.estimators.regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
