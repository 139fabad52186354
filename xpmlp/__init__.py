"""Multilayer perceptrons with hand-derived backprop, written once and compiled."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from xpmlp.backend import Backend, BackendError, get_backend
from xpmlp.engines import EngineError, EngineWarning
from xpmlp.maths import activations, losses, schedules
from xpmlp.maths.optimizers import SGD, Adam, AdamW
from xpmlp.model import MLP
from xpmlp.training.fit import History
from xpmlp.training.inspection import Cache, Step
from xpmlp.training.state import DivergenceError

if TYPE_CHECKING:
    from xpmlp.estimators import MLPClassifier as MLPClassifier
    from xpmlp.estimators import MLPRegressor as MLPRegressor

__all__ = [
    "MLP",
    "SGD",
    "Adam",
    "AdamW",
    "Backend",
    "BackendError",
    "Cache",
    "DivergenceError",
    "EngineError",
    "EngineWarning",
    "History",
    "Step",
    "activations",
    "get_backend",
    "losses",
    "schedules",
]


def __getattr__(name: str) -> Any:
    """The estimators are loaded when asked for: scikit-learn takes ten times as long as xpmlp."""
    if name not in ("MLPClassifier", "MLPRegressor"):
        raise AttributeError(f"module 'xpmlp' has no attribute {name!r}")
    if find_spec("sklearn") is None:
        raise ImportError(
            f"xpmlp.{name} needs scikit-learn. In xpmlp's source folder, run "
            '`pip install ".[sklearn]"`.'
        )
    return getattr(import_module("xpmlp.estimators"), name)
