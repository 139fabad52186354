"""`TabularClassifier`."""

import reprlib
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from xpmlp.arrays import Array
from xpmlp.backend import BackendChoice
from xpmlp.data.weights import ClassWeight, Tally, Weighting
from xpmlp.estimators.tabular.base import BaseTabular
from xpmlp.estimators.tabular.training import Targets
from xpmlp.io.labels import label_key, spellings_of
from xpmlp.maths.activations import Softmax
from xpmlp.validation import number

SMOOTHING = 0.1
MOST_CLASSES = 10_000


class TabularClassifier(ClassifierMixin, BaseTabular):
    __doc__ = f"""Classes from a raw table, with no tuning.

    >>> import pandas as pd
    >>> from xpmlp import TabularClassifier
    >>> pets = pd.DataFrame({{"sound": ["woof", "meow"] * 5, "kilos": [20, 4, 31, None, 9] * 2}})
    >>> model = TabularClassifier().fit(pets, ["dog", "cat"] * 5)
    >>> print(model.columns_[1], model.predict(pets[:2]))
    kilos: number (2 missing) ['dog' 'cat']
    {(BaseTabular.__doc__ or "").rstrip()}
        class_weight: "balanced", or a weight for each label that should not have 1. It multiplies
            `sample_weight`, and so raises the probabilities of the heavier classes.
        threshold: Such as `{{"fraud": 0.2}}`: `predict` gives that class where it has at least that
            probability, and nowhere else. A bare number is for the second of two classes.
    """

    class_weight: ClassWeight
    threshold: float | Mapping[Any, float] | None
    classes_: Array

    def __init__(
        self,
        *,
        hidden_layer_sizes: Any = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        dropout: float | None = None,
        n_members: int | None = None,
        random_state: Any = 0,
        progress: bool | None = None,
        backend: BackendChoice = "auto",
        engine: str = "auto",
        precision: str | None = None,
        n_threads: int | None = None,
        class_weight: ClassWeight = None,
        threshold: float | Mapping[Any, float] | None = None,
    ) -> None:
        self.__dict__.update({name: x for name, x in locals().items() if name != "self"})

    def predict(self, X: Any) -> Array:
        """The class of each row. Columns are matched by name, if they have names."""
        places = self._chosen(self.predict_proba(X))
        return self.classes_[places]

    def predict_proba(self, X: Any) -> Array:
        """Shape (rows, classes), in the order of `classes_`."""
        return Softmax().forward(self._outputs(X)[:, : len(self.classes_)], xp=np)

    def _chosen(self, probabilities: Array) -> Array:
        """Each row's place in `classes_`: the likeliest, but for a class with a threshold."""
        if self.threshold is None:
            return probabilities.argmax(axis=1)
        place, least = check_threshold(self.threshold, self.classes_.tolist())
        ranked = probabilities.copy()
        ranked[:, place] = np.where(ranked[:, place] >= least, np.inf, -np.inf)
        return ranked.argmax(axis=1)

    def _weighted(self, y: Array, s: Array, fitted: dict[str, Any]) -> Array:
        if self.class_weight is None:
            return s
        weighting, s = Weighting(None, self.class_weight, fitted["classes_"].tolist()), s / s.max()
        return s * weighting.by_class(Tally(totals=np.bincount(y, s)))[y]

    def _read_targets(self, label: str, y: Array) -> tuple[Array, dict[str, Any]]:
        codes, distinct = pd.factorize(y)
        try:
            classes, places = np.unique(distinct.astype(y.dtype), return_inverse=True)
        except TypeError:
            raise ValueError(f"{label} mixes text and numbers. Convert it to one type.") from None
        if classes.dtype == object and not isinstance(classes[0], str):
            classes = np.array(classes.tolist())
        if (
            classes.dtype.kind == "f"
            and not (np.isfinite(classes) & (classes == classes.round())).all()
        ):
            raise ValueError(
                f"Unknown label type: continuous. {label} holds fractions or infinity. "
                "Use TabularRegressor, or convert the classes to text."
            )
        if len(classes) > MOST_CLASSES:
            raise ValueError(
                f"{label} has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}. "
                "Merge some, or use TabularRegressor if it is a quantity."
            )
        # They stay apart, since scikit-learn's metrics compare predictions with `y` as it is.
        if twins := [
            x for x in spellings_of(classes.tolist()) if label_key(x[0]) == label_key(x[1])
        ]:
            cure = "If they are one, give them one spelling, as with y.str.lower()."
            warnings.warn(f"{label} has the different classes {twins[0]}. {cure}", stacklevel=3)
        if self.threshold is not None:
            check_threshold(self.threshold, classes.tolist())
        return places[codes].astype(np.int32), {"classes_": classes}

    def _targets(
        self, y: Array, s: Array, fitted: dict[str, Any]
    ) -> tuple[Targets, dict[str, Any]]:
        """Smoothing towards the classes' shares, and not evenly, leaves a rare class rare."""
        # A softmax needs two outputs, even for one class.
        prior = np.bincount(y, s, max(len(fitted["classes_"]), 2)) / s.sum()
        soft = np.tile((SMOOTHING * prior).astype(np.float32), (len(y), 1))
        soft[np.arange(len(y)), y] += 1 - SMOOTHING
        return Targets(y[:, None], soft, np.log(prior.clip(min=1e-12)), "softmax"), {}


def check_threshold(threshold: Any, classes: list[Any]) -> tuple[int, float]:
    """The place among `classes` of the one that `threshold` is for, and its least probability."""
    if not isinstance(threshold, Mapping):
        if len(classes) != 2:
            raise ValueError(
                f"threshold={threshold!r} is for two classes, but there are {len(classes):,}. "
                "Name the class that it is for."
            )
        threshold = {classes[1]: threshold}
    if len(threshold) != 1 or (label := next(iter(threshold))) not in classes:
        raise ValueError(f"threshold names {[*threshold]}. Name one of {reprlib.repr(classes)}.")
    return classes.index(label), number("threshold", threshold[label], 0, 1, strict=True)
