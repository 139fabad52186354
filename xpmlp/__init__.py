"""Multilayer perceptrons with hand-derived backprop, written once and compiled."""

from typing import TYPE_CHECKING, Any

from xpmlp import activations, layers, losses, schedules
from xpmlp.backend import Backend, BackendError, get_backend
from xpmlp.engines import EngineError, EngineWarning
from xpmlp.exactness import exact_products
from xpmlp.forks import import_late
from xpmlp.gradients import check_gradients
from xpmlp.loading import MODULES as _MODELS
from xpmlp.loading import load
from xpmlp.maths.activations import Activation
from xpmlp.maths.differences import GradientError
from xpmlp.maths.layers import Layer
from xpmlp.maths.losses import Loss
from xpmlp.maths.optimizers import SGD, Adam, AdamW, Muon, Optimizer, RMSprop
from xpmlp.maths.schedules import Schedule
from xpmlp.model import MLP
from xpmlp.model.compiled import compile
from xpmlp.model.many import fit_many, predict_many
from xpmlp.model.own_objective import lbfgs
from xpmlp.segments import segment_sum
from xpmlp.training.generator import Random
from xpmlp.training.history import History
from xpmlp.training.passes import Cache, Step
from xpmlp.training.state import DivergenceError
from xpmlp.validation import FormulaError

if TYPE_CHECKING:
    from xpmlp.engines.check import check_backend
    from xpmlp.estimators import MLPClassifier as MLPClassifier
    from xpmlp.estimators import MLPRegressor as MLPRegressor
    from xpmlp.estimators import TabularClassifier as TabularClassifier
    from xpmlp.estimators import TabularRegressor as TabularRegressor
    from xpmlp.io.pictures import Pictures as Pictures
    from xpmlp.io.pictures import read_pictures as read_pictures
    from xpmlp.io.tables import read_table as read_table
    from xpmlp.model.pictures import PictureClassifier as PictureClassifier

_LAZY = _MODELS | {"Pictures": "io.pictures", "read_pictures": "io.pictures"}
_LAZY |= {"read_table": "io.tables", "check_backend": "engines.check"}

__all__ = [
    "MLP",
    "SGD",
    "Activation",
    "Adam",
    "AdamW",
    "Backend",
    "BackendError",
    "Cache",
    "DivergenceError",
    "EngineError",
    "EngineWarning",
    "FormulaError",
    "GradientError",
    "History",
    "Layer",
    "Loss",
    "Muon",
    "Optimizer",
    "RMSprop",
    "Random",
    "Schedule",
    "Step",
    "activations",
    "check_backend",
    "check_gradients",
    "compile",
    "exact_products",
    "fit_many",
    "get_backend",
    "layers",
    "lbfgs",
    "load",
    "losses",
    "predict_many",
    "schedules",
    "segment_sum",
]


def __getattr__(name: str) -> Any:
    """Estimators and readers load when asked for: scikit-learn takes ten times as long as xpmlp."""
    if name not in _LAZY:
        raise AttributeError(f"module 'xpmlp' has no attribute {name!r}")
    return getattr(import_late(f"xpmlp.{_LAZY[name]}"), name)
