"""How good predictions are, beside the best that one answer for every row could do."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpmlp.arrays import Array
from xpmlp.cli.jobs import Predictions
from xpmlp.cli.printing import aligned, counted, rounded, some
from xpmlp.extras import extra
from xpmlp.io.labels import label_key

MOST_CLASSES = 2_000
MOST_CLASSES_PRINTED = 30
"""The most classes for which a confusion matrix is printed."""
RANKING = {"roc_auc": "ROC AUC", "average_precision": "Average precision", "log_loss": "Log loss"}
MOST_CLASSES_RANKED = 100
"""The most classes for which every row's probabilities are kept, to score them."""


@dataclass(frozen=True)
class Classification:
    labels: list[Any]
    """The model's classes, and then any labels that it does not know."""
    confusion: Array
    """Counts, with a row for each true label and a column for each predicted one."""
    ranking: dict[str, Any]
    """The figures that come from probabilities, and so hold at any threshold."""

    def record(self) -> dict[str, Any]:
        right, true, said = self.confusion.diagonal(), self.confusion.sum(1), self.confusion.sum(0)
        return {
            "task": "classification",
            "rows": int(true.sum()),
            "accuracy": _ratio(right.sum(), true.sum()),
            **self.ranking,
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
        by_class = [
            (name, _percent(c["precision"]), _percent(c["recall"]), f"{c['rows']:,}")
            for name, c in zip(names, record["classes"], strict=True)
        ]
        lines = [
            f"{title}: {counted(record['rows'], 'row')}",
            *summary(record),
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
        return [f"{title}: {counted(len(self.truth), 'row')}", *summary(self.record())]


def summary(record: dict[str, Any]) -> list[str]:
    """The main figures of a `record`, a line each."""
    baseline = record["baseline"]
    if record["task"] == "regression":
        r2 = (
            "none, since every answer is the same"
            if record["r2"] is None
            else f"{record['r2']:.3f}"
        )
        return [
            f"RMSE {rounded(record['rmse'])}, beside a baseline of {rounded(baseline['rmse'])} "
            f"(always {rounded(baseline['value'])})",
            f"MAE  {rounded(record['mae'])}",
            f"R²   {r2}",
        ]
    lines = [
        f"Accuracy {record['accuracy']:.2%}, beside a baseline of {baseline['accuracy']:.2%} "
        f"(always {baseline['label']!r})"
    ]
    label = record["rarer_class"]
    which = ", as a mean over the classes" if label is None else f" for {label!r}"
    for name, title in RANKING.items():
        if record[name] is not None:
            title += which * (name == "average_precision")
            lines.append(
                f"{title} {record[name]:.3f}, beside {record['chance'][name]:.3f} by chance"
            )
    return lines


def score(batches: Iterable[Predictions], classes: list[Any] | None) -> Classification | Regression:
    n_kept = len(classes) if classes and len(classes) <= MOST_CLASSES_RANKED else 0
    parts = [
        (b.truth, b.places, b.outputs[:, :n_kept].copy()) if classes else (b.truth, b.outputs)
        for b in batches
    ]
    if not any(len(truth) for truth, *_ in parts):
        raise ValueError("No row has an answer to score against. Fill in the target column.")
    truth, predicted, *probabilities = map(np.concat, zip(*parts, strict=True))
    if classes is None:
        return Regression(truth.astype(float), predicted.astype(float))
    labels, places = _places(truth.tolist(), classes)
    cells = np.bincount(places * len(labels) + predicted, minlength=len(labels) ** 2)
    ranking = _ranking(places, probabilities[0], labels)
    return Classification(labels, cells.reshape(len(labels), -1), ranking)


def _ranking(places: Array, p: Array, labels: list[Any]) -> dict[str, Any]:
    """Each class against the rest: the rarer of two, or else the mean of all that have rows."""
    shares = np.bincount(places, minlength=len(labels)) / len(places)
    scored = np.flatnonzero((shares > 0) & (shares < 1))
    if not (p.shape[1] and len(scored)):
        return dict.fromkeys([*RANKING, "rarer_class", "chance"])
    metrics, n_unknown = extra("sklearn.metrics", "cli"), len(labels) - p.shape[1]
    p = np.pad(p, [(0, 0), (0, n_unknown)])
    entropy = -shares[scored] @ np.log(shares[scored])
    scored = scored[[int(shares[0] >= shares[1])]] if len(labels) == 2 else scored
    pairs = [(places == i, p[:, i]) for i in scored]
    return {
        "roc_auc": float(np.mean([metrics.roc_auc_score(*pair) for pair in pairs])),
        "average_precision": float(np.mean([metrics.average_precision_score(*x) for x in pairs])),
        # A class that the model lacks has no probability, so its loss has no bound.
        "log_loss": None
        if n_unknown
        else float(metrics.log_loss(places, p, labels=range(len(labels)))),
        "rarer_class": labels[scored[0]] if len(labels) == 2 else None,
        "chance": dict(
            zip(RANKING, [0.5, float(shares[scored].mean()), float(entropy)], strict=True)
        ),
    }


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
