"""The same network in each library. Every module here has a class `Model`, of this form."""

from typing import Protocol

import numpy as np

from benchmarks.workloads import Layers, Problem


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
