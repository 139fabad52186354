"""The few lines of NumPy that one would write to serve a trained network. It only predicts."""

import numpy as np

from benchmarks.workloads import logits


class Model:
    def __init__(self, problem, shuffle):
        self.problem = problem

    def reset(self):
        pass

    def predict(self, x):
        z = logits(self.problem.start, x)
        a = np.exp(z - z.max(axis=1, keepdims=True))
        return a / a.sum(axis=1, keepdims=True)
