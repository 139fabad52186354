"""The record of one call of `fit`, and how far it has got."""

import math
from dataclasses import dataclass, field
from typing import Any

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import to_numpy
from xpmlp.engines import trees
from xpmlp.extras import extra

CURVES = "loss", "validation_loss", "accuracy", "validation_accuracy", "learning_rate", "seconds"
BY_LAYER = "gradient_norms", "dead_units"


@dataclass
class History:
    """What one call of `fit` did. Each list has an entry for each epoch, or is empty."""

    backend: str
    engine: str
    precision: str = field(default="", kw_only=True)
    """The model's dtype; or "tf32" or "bfloat16", if any product was rounded to that."""
    loss: list[float] = field(default_factory=list)
    """The mean loss of the rows as they were trained on, L2 penalty included."""
    validation_loss: list[float] = field(default_factory=list)
    """The loss on the validation data after the epoch, without the penalty."""
    accuracy: list[float] = field(default_factory=list)
    """Under a cross-entropy, the weighted share of labels that were right. A tie is wrong."""
    validation_accuracy: list[float] = field(default_factory=list)
    learning_rate: list[float] = field(default_factory=list)
    """The learning rate at the epoch's first step."""
    seconds: list[float] = field(default_factory=list, compare=False)
    """The time spent on training. Epochs that ran in one go share their time evenly."""
    gradient_norms: list[list[float]] = field(default_factory=list)
    """With `diagnostics`: for each layer, the mean over the steps of the 2-norm of `dw`."""
    dead_units: list[list[float]] = field(default_factory=list)
    """With `diagnostics`: for each layer, the share of units that no gradient reached."""
    snapshots: dict[int, dict[str, Array]] = field(default_factory=dict, repr=False)
    """With `snapshots`: the parameters by name, after that many epochs."""
    diverged: bool = False
    """In `fit_many`: whether the network diverged after these epochs, and was left as before."""

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds nothing of a GPU, so it opens on a machine without CuPy."""
        return vars(self) | {"snapshots": trees.map_arrays(to_numpy, self.snapshots)}

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each epoch."""
        pandas = extra("pandas", "pandas")
        columns = {name: getattr(self, name) for name in CURVES}
        for name in BY_LAYER:
            layers = zip(*getattr(self, name), strict=True)
            columns |= {f"{name}[{i}]": curve for i, curve in enumerate(layers)}
        frame = pandas.DataFrame({name: pandas.Series(x) for name, x in columns.items() if x})
        return frame.set_axis(pandas.RangeIndex(1, len(frame) + 1, name="epoch"))

    def plot(self) -> Any:
        """A matplotlib Figure of the loss, and of the accuracy if there is one."""
        names = ["loss", "accuracy"] if self.accuracy else ["loss"]
        figure, panels = extra("matplotlib.pyplot", "plot").subplots(
            1, len(names), figsize=(4.5 * len(names), 3.5), layout="constrained", squeeze=False
        )
        for name, axes in zip(names, panels[0], strict=True):
            for label, prefix in ("training", ""), ("validation", "validation_"):
                if curve := getattr(self, prefix + name):
                    marker = "." * (len(curve) < 30)
                    axes.plot(range(1, len(curve) + 1), curve, label=label, marker=marker)
            axes.set(xlabel="epoch", ylabel=name)
            axes.locator_params(axis="x", integer=True)
            if self.validation_loss:
                axes.legend()
        return figure


@dataclass
class Patience:
    """Watches a figure that should fall, such as a loss."""

    limit: float
    """How many epochs in a row may pass without the figure falling by more than `tolerance`."""
    tolerance: float = 0.0
    best: float = math.inf
    waited: int = 0
    best_parameters: Arrays | None = None
    best_averages: Arrays | None = None
    """The moving averages of the parameters, if any, as they were beside `best_parameters`."""

    def observe(self, figure: float) -> bool:
        """Take one epoch's figure, and say whether it is the best so far."""
        self.waited = 0 if figure < self.best - self.tolerance else self.waited + 1
        is_best, self.best = figure < self.best, min(self.best, figure)
        return is_best

    @property
    def left(self) -> float:
        """The fewest epochs after which patience could have run out."""
        return self.limit - self.waited


@dataclass
class FitProgress:
    """How far a call of `fit` has got. With the model, it is all that a checkpoint needs."""

    history: History = field(default_factory=lambda: History("", ""))
    patience: Patience | None = None
    stopped: bool = False
    """Whether a hook has ended the fit before its last epoch."""
    arguments: dict[str, str] = field(default_factory=dict)
    """The arguments of the fit that decide what it learns, each described in text."""
