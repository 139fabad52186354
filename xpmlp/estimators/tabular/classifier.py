"""`TabularClassifier`."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from xpmlp.arrays import Array
from xpmlp.estimators.tabular.base import BaseTabular
from xpmlp.estimators.tabular.training import Targets
from xpmlp.io.labels import label_key, spellings_of
from xpmlp.maths.activations import Softmax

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
    {BaseTabular.__doc__}"""

    classes_: Array

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row. Columns are matched by name, if they have names."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> Array:
        """Shape (rows, classes), in the order of `classes_`."""
        return Softmax().forward(self._outputs(X)[:, : len(self.classes_)], xp=np)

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
