"""scikit-learn estimators, over the same training loop and engines as `MLP`."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError(
        "xpmlp's estimators need scikit-learn. In xpmlp's source folder, run "
        '`pip install ".[sklearn]"`.'
    )

from xpmlp.estimators.classifier import MLPClassifier
from xpmlp.estimators.regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
