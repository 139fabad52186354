"""The few lines of NumPy that one would write to serve a trained network."""

import numpy as np

from benchmarks.models import Predictor


class Model(Predictor):
    def predict_block(self, a):
        for i, (w, b) in enumerate(self.layers):
            a = (np.maximum(a, 0, out=a) if i else a) @ w
            a += b
        a -= a.max(axis=1, keepdims=True)
        np.exp(a, out=a)
        a /= a.sum(axis=1, keepdims=True)
        return a
