"""The record of one call of `fit`."""

from dataclasses import dataclass, field
from typing import Any

from xpmlp.arrays import Array
from xpmlp.extras import extra

CURVES = "loss", "validation_loss", "accuracy", "validation_accuracy", "learning_rate", "seconds"
BY_LAYER = "gradient_norms", "dead_units"


@dataclass
class History:
    """What one call of `fit` did. Each list has an entry for each epoch, or is empty."""

    backend: str
    engine: str
    loss: list[float] = field(default_factory=list)
    """The mean loss of the rows as they were trained on, L2 penalty included."""
    validation_loss: list[float] = field(default_factory=list)
    """The loss on the validation data after the epoch, without the penalty."""
    accuracy: list[float] = field(default_factory=list)
    """Under a cross-entropy, the weighted share of labels that were right. A tie is wrong."""
    validation_accuracy: list[float] = field(default_factory=list)
    learning_rate: list[float] = field(default_factory=list)
    """At the epoch's first step."""
    seconds: list[float] = field(default_factory=list, compare=False)
    """Spent on training. Epochs that ran in one go share their time evenly."""
    gradient_norms: list[list[float]] = field(default_factory=list)
    """With `diagnostics`: for each layer, the mean over the steps of the 2-norm of `dw`."""
    dead_units: list[list[float]] = field(default_factory=list)
    """With `diagnostics`: for each layer, the share of units that no gradient reached."""
    snapshots: dict[int, dict[str, Array]] = field(default_factory=dict, repr=False)
    """With `snapshots`: the parameters by name, after that many epochs."""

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
                    axes.plot(
                        range(1, len(curve) + 1), curve, label=label, marker="." * (len(curve) < 30)
                    )
            axes.set(xlabel="epoch", ylabel=name)
            axes.locator_params(axis="x", integer=True)
            if self.validation_loss:
                axes.legend()
        return figure
