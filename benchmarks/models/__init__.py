"""The same network in each library. Every module here has a class `Model`, of this form.

Some only train, and some only predict.
"""

from typing import Protocol

import numpy as np

from benchmarks.workloads import DESCENTS, Layers, Problem, Workload


class Model(Protocol):
    def __init__(self, problem: Problem, shuffle: bool, **settings: object) -> None:
        """Put the data on the device. This is not timed."""

    def reset(self) -> None:
        """Go back to the starting weights and a new optimizer. This is not timed."""

    def fit(self, epochs: int) -> None:
        """Train, and wait for the device to finish."""

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Class probabilities."""

    def layers(self) -> Layers:
        """The weights, on the host."""


def expresses(library: str, workload: Workload) -> bool:
    return library != "sklearn" or (
        workload.activation in ("identity", "relu", "sigmoid", "tanh")
        and workload.loss in ("cross_entropy", "binary_cross_entropy", "squared_error", "poisson")
        and workload.optimizer in (*DESCENTS, "adam")
        and not (workload.dropout or workload.normalization)
    )


class Predictor:
    """A peer that only predicts, `block` rows at a time."""

    def __init__(self, problem: Problem, shuffle: bool, block: int) -> None:
        self.layers, self.block = problem.start, block

    def reset(self) -> None:
        pass

    def predict(self, x: np.ndarray) -> np.ndarray:
        if len(x) <= self.block:
            return self.predict_block(x)
        a = np.empty((len(x), len(self.layers[-1][1])), x.dtype)
        for start in range(0, len(x), self.block):
            a[start : start + self.block] = self.predict_block(x[start : start + self.block])
        return a

    def predict_block(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError
