"""What the tests of windows, chunks and ranks share."""

from itertools import pairwise

import numpy as np

from tests.helpers import assert_all_close, assert_close, parameters
from xpmlp import MLP, Adam

CURVES = "loss", "accuracy", "validation_loss", "validation_accuracy", "learning_rate"
CURVES += "gradient_norms", "dead_units"
EVERYTHING = {
    "optimizer": Adam(0.02, clip_norm=0.5, ema=0.9),
    "schedule": "cosine",
    "class_weight": "balanced",
    "diagnostics": True,
}


def network(**options):
    """For `problem()`, with parts that depend on a row's place and on the number of rows."""
    settings = {"dropout": 0.2, "l2": 0.01, "dtype": "float64", "seed": 0, "engine": "reference"}
    return MLP([5, 7, 3], ["relu", "softmax"], **settings | options)


def cut(sizes, *arrays):
    """Chunks of these sizes, and one more with the rest."""
    edges = [0, *np.cumsum(sizes, dtype=int), None]
    return [tuple(x[start:stop] for x in arrays) for start, stop in pairwise(edges)]


def mapped(path, array, mode="r"):
    np.save(path, array)
    return np.load(path, mmap_mode=mode)


def assert_same_fit(net, history, expected_net, expected_history, tolerance=1e-12):
    assert_all_close(parameters(net), parameters(expected_net), tolerance)
    for name in CURVES:
        curves = (np.array(getattr(h, name), float) for h in (history, expected_history))
        assert_close(*curves, tolerance)
