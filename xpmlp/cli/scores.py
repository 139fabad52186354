"""How good predictions are, beside the best that one answer for every row could do."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpmlp.arrays import Array
from xpmlp.cli.jobs import Predictions
from xpmlp.cli.printing import aligned, counted, some
from xpmlp.io.labels import label_key

MOST_CLASSES = 2_000
MOST_CLASSES_PRINTED = 30
"""The most classes for which a confusion matrix is printed."""


@dataclass(frozen=True)
class Classification:
    labels: list[Any]
    """The model's classes, and then any labels that it does not know."""
    confusion: Array
    """Counts, with a row for each true label and a column for each predicted one."""

    def record(self) -> dict[str, Any]:
        right, true, said = self.confusion.diagonal(), self.confusion.sum(1), self.confusion.sum(0)
        return {
            "task": "classification",
            "rows": int(true.sum()),
            "accuracy": _ratio(right.sum(), true.sum()),
            "baseline": {
                "label": self.labels[true.argmax()],
                "accuracy": _ratio(true.max(), true.sum()),
            },
            "classes": [
                {"label": label, "precision": _ratio(r, s), "recall": _ratio(r, t), "rows": int(t)}
                for label, r, s, t in zip(self.labels, right, said, true, strict=True)
            ],
            "confusion_matrix": self.confusion.tolist(),
        }

    def lines(self, title: str) -> list[str]:
        record, names = self.record(), list(map(str, self.labels))
        baseline = record["baseline"]
        by_class = [
            (name, _percent(c["precision"]), _percent(c["recall"]), f"{c['rows']:,}")
            for name, c in zip(names, record["classes"], strict=True)
        ]
        lines = [
            f"{title}: {counted(record['rows'], 'row')}",
            f"Accuracy {record['accuracy']:.2%}, beside a baseline of {baseline['accuracy']:.2%} "
            f"(always {baseline['label']!r})",
            "",
            *aligned([("class", "precision", "recall", "rows"), *by_class]),
        ]
        if len(names) <= MOST_CLASSES_PRINTED:
            counts = zip(names, self.confusion.tolist(), strict=True)
            rows = [(name, *(f"{n:,}" for n in row)) for name, row in counts]
            lines += ["", "Confusion matrix", *aligned([("true \\ predicted", *names), *rows])]
        return lines


@dataclass(frozen=True)
class Regression:
    truth: Array
    predicted: Array

    def record(self) -> dict[str, Any]:
        errors, spread = self.predicted - self.truth, float(self.truth.std())
        rmse = float(np.sqrt(np.mean(errors**2)))
        return {
            "task": "regression",
            "rows": len(errors),
            "rmse": rmse,
            "mae": float(np.abs(errors).mean()),
            "r2": 1 - (rmse / spread) ** 2 if np.ptp(self.truth) else None,
            "baseline": {"value": float(self.truth.mean()), "rmse": spread},
        }

    def lines(self, title: str) -> list[str]:
        record = self.record()
        baseline, r2 = record["baseline"], record["r2"]
        return [
            f"{title}: {counted(record['rows'], 'row')}",
            f"RMSE {record['rmse']:,.6g}, beside a baseline of {baseline['rmse']:,.6g} "
            f"(always {baseline['value']:,.6g})",
            f"MAE  {record['mae']:,.6g}",
            "R²   " + ("none, since every answer is the same" if r2 is None else f"{r2:.4f}"),
        ]


def score(batches: Iterable[Predictions], classes: list[Any] | None) -> Classification | Regression:
    pairs = [(b.truth, b.outputs.argmax(axis=1) if classes else b.outputs) for b in batches]
    if not any(len(truth) for truth, _ in pairs):
        raise ValueError("No row has an answer to score against. Fill in the target column.")
    truth, predicted = map(np.concat, zip(*pairs, strict=True))
    if classes is None:
        return Regression(truth.astype(float), predicted.astype(float))
    labels, places = _places(truth.tolist(), classes)
    cells = np.bincount(places * len(labels) + predicted, minlength=len(labels) ** 2)
    return Classification(labels, cells.reshape(len(labels), -1))


def check_classes(labels: list[Any], what: str) -> None:
    if len(labels) < 2:
        raise ValueError(f"{what} has only one class, {some(labels)}. Add rows of another.")
    if len(labels) > MOST_CLASSES:
        raise ValueError(f"{what} has {len(labels):,} classes, and the limit is {MOST_CLASSES:,}.")
    for twins in _by_spelling(labels, str.lower).values():
        if len(twins) > 1 and len(str(twins[0])) > 1:
            warnings.warn(f"{what} has {some(twins)}, taken as different classes.", stacklevel=2)


def _places(truth: list[Any], classes: list[Any]) -> tuple[list[Any], Array]:
    """Files differ in how they spell a label, so "Yes." is "yes" if no other class is too."""
    known, alike = {label: i for i, label in enumerate(classes)}, _by_spelling(classes, label_key)
    unknown: list[Any] = []
    for label in dict.fromkeys(truth):
        if label not in known and len(twins := alike.get(label_key(_bare(label)), [])) == 1:
            known[label] = known[twins[0]]
        elif label not in known:
            known[label] = len(classes) + len(unknown)
            unknown.append(label)
    places = np.array([known[label] for label in truth])
    if places.min() >= len(classes) or len(unknown) > MOST_CLASSES:
        raise ValueError(
            f"The answers are {some(unknown)}, but the model's classes are {some(classes)}. "
            "Label them as in training."
        )
    if unknown:
        warnings.warn(
            f"The model has no class {some(unknown)}: those count as wrong.", stacklevel=3
        )
    return classes + unknown, places


def _by_spelling(labels: list[Any], key: Callable[[str], str]) -> dict[str, list[Any]]:
    groups = defaultdict(list)
    for label in labels:
        groups[key(_bare(label))].append(label)
    return groups


def _bare(label: Any) -> str:
    return str(label).removesuffix(".0").rstrip(".")


def _ratio(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
