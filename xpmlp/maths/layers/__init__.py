"""Layers, for `MLP.from_layers`. Each passes a batch forward, and the loss's gradient back."""

from xpmlp.maths.layers.base import Context, Layer, Parameter
from xpmlp.maths.layers.containers import Parallel, Residual, Sequential
from xpmlp.maths.layers.dense import Activate, Dense
from xpmlp.maths.layers.dropout import Dropout
from xpmlp.maths.layers.encodings import Columns, Embedding, FourierFeatures
from xpmlp.maths.layers.glu import GLU
from xpmlp.maths.layers.normalization import BatchNorm, LayerNorm, RMSNorm

LAYERS: dict[str, type[Layer]] = {
    "activate": Activate,
    "dense": Dense,
    "dropout": Dropout,
    "layer_norm": LayerNorm,
    "rms_norm": RMSNorm,
    "batch_norm": BatchNorm,
    "glu": GLU,
    "embedding": Embedding,
    "fourier_features": FourierFeatures,
    "columns": Columns,
    "sequential": Sequential,
    "residual": Residual,
    "parallel": Parallel,
}
"""The built-in layers, by the names that model files give them."""

__all__ = [
    "GLU",
    "Activate",
    "BatchNorm",
    "Columns",
    "Context",
    "Dense",
    "Dropout",
    "Embedding",
    "FourierFeatures",
    "Layer",
    "LayerNorm",
    "Parallel",
    "Parameter",
    "RMSNorm",
    "Residual",
    "Sequential",
]
