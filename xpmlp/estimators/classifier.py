"""`MLPClassifier`: labels of any type in, and labels or probabilities out."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import assert_all_finite
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

from xpmlp.arrays import Array
from xpmlp.data.weights import ClassWeight, Weighting
from xpmlp.estimators.base import BaseMLP
from xpmlp.estimators.inputs import check_y, like, on_host
from xpmlp.maths.activations import Activation


@dataclass(repr=False, eq=False)
class MLPClassifier(ClassifierMixin, BaseMLP):
    """scikit-learn's `MLPClassifier`, compiled, with more to offer: see `docs/scikit-learn.md`.

    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "differ", "differ", "same"]
    >>> MLPClassifier((8,), "tanh", solver="lbfgs", random_state=0).fit(X, y).predict(X).tolist()
    ['same', 'differ', 'differ', 'same']
    """

    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str | Activation | Sequence[str | Activation] = "relu"
    _: KW_ONLY
    class_weight: ClassWeight = None
    label_smoothing: float = 0.0
    loss: ClassVar[str] = "log_loss"

    @available_if(BaseMLP._has_epochs)
    def partial_fit(
        self, X: Array, y: Array, sample_weight: Array = None, classes: Array = None
    ) -> Self:
        """Train for one epoch. The first call needs `classes`: all the labels there will be."""
        classes = None if classes is None else on_host("classes", classes)
        return self._fit((X, y, sample_weight), None, incremental=True, classes=classes)

    def predict(self, X: Array) -> Array:
        """A label for each row, or for several labels a row, a matrix of 0 and 1."""
        return like(X, self._labels(X))

    def predict_proba(self, X: Array) -> Array:
        """Shape (rows, classes), in the order of `classes_`."""
        return like(X, self._probabilities(X))

    def predict_log_proba(self, X: Array) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return like(X, np.log(self._probabilities(X)))

    def score(self, X: Array, y: Array, sample_weight: Array = None) -> float:
        """The share of rows whose labels are all predicted."""
        s = on_host("sample_weight", sample_weight)
        return float(accuracy_score(on_host("y", y), self._labels(X), sample_weight=s))

    def _labels(self, x: Array) -> Array:
        labels = self._decide(self._outputs(x))
        if self._is_multilabel:
            return labels.astype(int)
        return self.classes_.take(labels[:, 0], mode="clip")  # One class still has one output.

    def _probabilities(self, x: Array) -> Array:
        a = self._outputs(x)
        return np.concatenate([1 - a, a], axis=1) if a.shape[1] == 1 else a

    @property
    def _is_multilabel(self) -> bool:
        return self.out_activation_ == "logistic" and self.n_outputs_ > 1

    def _decide(self, a: Array) -> Array:
        return a.argmax(axis=1, keepdims=True) if self.out_activation_ == "softmax" else a > 0.5

    def _check_y(self, y: Array) -> Array:
        return check_y(self, y, numeric=False)

    def _learn_targets(self, y: Array, classes: Array, *, first: bool, incremental: bool) -> None:
        if not first:
            self._check_same_classes(classes if incremental else y, incremental=incremental)
            return
        if incremental and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        assert_all_finite(y, input_name="y")
        if "multioutput" in type_of_target(y, input_name="y"):
            raise ValueError(
                "Multioutput target data is not supported. Pass one label a row, or a matrix of "
                "0 and 1 with a column for each label."
            )
        self.classes_: Array = unique_labels(classes if incremental and y.ndim == 1 else y)
        if incremental and not np.array_equal(unique_labels(classes), self.classes_):
            raise ValueError(
                f"classes={classes} does not fit a y with a column for each label. "
                f"Pass the numbers of the columns: {self.classes_}."
            )
        several = y.ndim == 1 and len(self.classes_) > 2
        self.n_outputs_ = len(self.classes_) if several or y.ndim == 2 else 1
        self.out_activation_ = "softmax" if several else "logistic"

    def _check_same_classes(self, given: Array, *, incremental: bool) -> None:
        if given is None or np.array_equal(given, self.classes_):
            return
        if not np.array_equal(found := unique_labels(given), self.classes_):
            raise ValueError(
                f"`classes={found}` is not the same as on last call to partial_fit, "
                f"was: {self.classes_}"
                if incremental
                else "warm_start can only be used where `y` has the same classes as in the "
                f"previous call to fit. Previously got {self.classes_}, `y` has {found}"
            )

    def _encode(self, y: Array) -> Array:
        """The place of each label in `classes_`."""
        if self._is_multilabel:
            return y > 0 if y.ndim == 2 and np.isin(y, (-1, 0, 1)).all() else y
        try:
            places = self.classes_.searchsorted(y)
            known = y.ndim == 1 and (self.classes_.take(places, mode="clip") == y).all()
        except TypeError:  # Text among numbers, say.
            known = False
        if not known:
            raise ValueError(
                f"`y` has classes not in `self.classes_`. `self.classes_` has {self.classes_}. "
                f"'y' has {sorted(set(y.ravel().tolist()), key=str)[:20]}."
            )
        return places

    def _weigh(self, y: Array, s: Array, *, incremental: bool) -> Array:
        if self.class_weight is None:
            return s
        if incremental and isinstance(self.class_weight, str):
            raise ValueError(
                f"class_weight={self.class_weight!r} would follow each call's rows, and not the "
                "whole data's. Pass a dict, as from sklearn.utils.compute_class_weight."
            )
        weighting = Weighting(self._network, self.class_weight, self.classes_.tolist())
        return weighting.products({"y": y, "sample_weight": s})

    def _strata(self, y: Array) -> Array:
        return None if self._is_multilabel else y[:, 0]

    def _score(self, a: Array, y: Array, s: Array) -> float:
        return float(np.average((self._decide(a) == y).all(axis=1), weights=s))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
