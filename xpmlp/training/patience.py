"""Noticing that training has stopped improving."""

import math
from dataclasses import dataclass

from xpmlp.arrays import Arrays


@dataclass
class Patience:
    """Watches a figure that should fall, such as a loss."""

    limit: float
    """It runs out after this many epochs in a row without a fall of more than `tolerance`."""
    tolerance: float = 0.0
    best: float = math.inf
    best_parameters: Arrays | None = None
    waited: int = 0
    best_averages: Arrays | None = None
    """The moving averages of the parameters, if any, as they were beside `best_parameters`."""

    def observe(self, figure: float, parameters: Arrays | None = None) -> None:
        self.waited = 0 if figure < self.best - self.tolerance else self.waited + 1
        if figure < self.best:
            self.best, self.best_parameters = figure, parameters

    @property
    def left(self) -> float:
        """The fewest epochs after which it could have run out."""
        return self.limit - self.waited
