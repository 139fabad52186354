"""A table of 100,000 rows, in the form of the examples."""

import numpy as np

import xpmlp
from xpmlp.layers import Dense, Embedding

IDS, BATCH_SIZE = 100_000, 256


def problem():
    x = np.random.default_rng(0).integers(IDS, size=(32 * BATCH_SIZE, 4))
    return x, x[:, 0] % 2


def network(**options):
    layers = [Embedding(IDS, 32), Dense(64), "relu", Dense(2), "softmax"]
    return xpmlp.MLP.from_layers(4, layers, seed=0, **options)
