"""Multilayer perceptrons with hand-derived backprop, written once and compiled."""

from xpmlp.backend import Backend, BackendError, get_backend
from xpmlp.engines import EngineError, EngineWarning
from xpmlp.maths import activations, losses
from xpmlp.maths.optimizers import SGD, Adam, AdamW
from xpmlp.model import MLP
from xpmlp.training.fit import DivergenceError, History
from xpmlp.training.inspection import Cache, Step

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
]
