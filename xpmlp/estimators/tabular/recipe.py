"""How many networks a table gets, and how they train. `docs/tables.md` gives the recipe."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xpmlp import validation
from xpmlp.estimators.tabular.designs import DESIGNS, Design

FOLDS = 5
MANY_ROWS, FOLDS_OF_MANY, MEMBERS_OF_MANY = 100_000, 20, 2
EPOCHS, FEWEST_EPOCHS, MOST_EPOCHS, FEWEST_STEPS = 60, 5, 300, 1800
MOST_EMBEDDED = 256
"""Units, for all the variables together."""
FULL_DECAY_ROWS = 3000
"""More rows than these need less weight decay."""
WARM_UP = 0.02
"""The share of the steps that the learning rate rises over."""


@dataclass(frozen=True)
class Recipe:
    """An estimator's settings, where None leaves the choice to the size of the table."""

    hidden_layer_sizes: Any
    epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    dropout: float | None
    n_members: int | None

    def __post_init__(self) -> None:
        for name in "epochs", "batch_size", "n_members":
            if getattr(self, name) is not None:
                object.__setattr__(self, name, validation.count(name, getattr(self, name)))
        if self.learning_rate is not None:
            validation.check_field(self, "learning_rate", strict=True)
        if self.dropout is not None:
            validation.check_field(self, "dropout", 0, 1)
        if (sizes := self.hidden_layer_sizes) is not None:
            widths = tuple(validation.count("hidden_layer_sizes", n) for n in np.ravel(sizes))
            if not widths:
                raise ValueError("hidden_layer_sizes is empty. Pass widths, as in (128, 128).")
            object.__setattr__(self, "hidden_layer_sizes", widths)

    def designs(self, n_rows: int, n_variables: int, *, validated: bool) -> list[Design]:
        """The designs, with the user's settings. Only held-out rows can vouch for a linear one."""
        return [self._applied(x, n_rows, n_variables) for x in DESIGNS if x.hidden or validated]

    def folds(self, n_rows: int) -> tuple[int, int]:
        """How many parts to cut the rows into, and how many of those a network is validated on."""
        many = n_rows > MANY_ROWS
        n_members = self.n_members or (MEMBERS_OF_MANY if many else FOLDS)
        n_folds = max(n_members, FOLDS_OF_MANY if many else FOLDS)
        return min(n_folds, n_rows), min(n_members, n_rows)

    def length(self, n_rows: int) -> tuple[int, int]:
        """The most epochs on this many rows, and the batch size."""
        steps = math.ceil(n_rows / (self.batch_size or _batch_size(n_rows)))
        # Even batches, so that the last of an epoch is not a few rows with a full step.
        return self.epochs or _epochs(n_rows, steps), math.ceil(n_rows / steps)

    def _applied(self, design: Design, n_rows: int, n_variables: int) -> Design:
        units = min(design.embedded, MOST_EMBEDDED // n_variables)
        return replace(
            design,
            embedded=units if units >= 2 else 0,
            hidden=design.hidden and (self.hidden_layer_sizes or design.hidden),
            dropout=design.dropout if self.dropout is None else self.dropout,
            learning_rate=self.learning_rate or design.learning_rate,
            weight_decay=design.weight_decay * min(1, math.sqrt(FULL_DECAY_ROWS / n_rows)),
        )


def is_hopeless(validation_losses: list[float], epochs: int) -> bool:
    """Whether a network's best epoch is so long past that a better one is unlikely."""
    best = 1 + int(np.argmin(validation_losses)) if validation_losses else math.inf
    return len(validation_losses) > 1.5 * best + max(epochs / 8, 3)


def _batch_size(n_rows: int) -> int:
    sizes = {1200: 64, 8000: 128, 80_000: 256}
    return next((size for most_rows, size in sizes.items() if n_rows <= most_rows), 512)


def _epochs(n_rows: int, steps_an_epoch: int) -> int:
    """The epochs for a table: fewer if it is large, and more if it would make too few steps."""
    usual = int(EPOCHS * min(1, math.sqrt(8000 / n_rows)))
    return max(usual, min(FEWEST_STEPS // steps_an_epoch, MOST_EPOCHS), FEWEST_EPOCHS)
