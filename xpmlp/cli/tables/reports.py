"""What `train` and `info` tell of a table's model: its scores, and the columns that matter."""

import shlex
import warnings
from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

from xpmlp.arrays import Array
from xpmlp.cli.printing import aligned, counted, remark, say, some
from xpmlp.cli.scores import Classification, Regression, score, summary
from xpmlp.cli.tables.common import account, classes, predicted, threshold_lines
from xpmlp.cli.tables.held_out import Rows, in_time
from xpmlp.cli.tables.running import Chunk
from xpmlp.interrupts import interrupts_held

MOST_IMPORTANT, LEAST_IMPORTANCE = 5, 0.01
GIVEAWAY = 0.97
"""A column gives the target away if alone it removes this share of the baseline's errors."""
FEWEST_ROWS, MOST_ROWS = 30, 20_000
"""The rows that it takes to tell."""
TOO_LONG = "classes", "confusion_matrix"


def report(
    model: Any,
    rows: Rows,
    validation: list[Chunk],
    options: Namespace,
    scores: Classification | Regression | None,
    *,
    interrupted: bool,
) -> None:
    """Say the rest about a model that is saved, and save it again with each score."""
    if scores:
        _save(model, options, "held_out", scores.record())
    if lines := threshold_lines(model) or _advice(scores):
        say("", *lines)
    if lines := _importances(model):
        say("", *lines)
    for column in _most_important(model):
        if _gives_away(column.read(rows.x[column.name]), rows.y, bool(classes(model))):
            remark(
                f"xpmlp: note: {column.name!r} alone gives away the target. Unless it will be "
                "known when you predict, the scores are false: leave it out with --ignore."
            )
    if scores and (name := _later_by(model, rows, validation)):
        say("", f"The held-out rows are later in {name!r}, so expect their figures of the future.")
    elif scores and not interrupted and (latest := _latest(model, rows, options)):
        _save(model, options, "latest", latest)
        say("", *_latest_lines(latest))


def describe(model: Any) -> list[str]:
    notes = model.notes_
    lines = [f"Target: {notes['target']}"] if "target" in notes else []
    if labels := classes(model):
        lines += [f"Classes: {some(labels, 100)}", *threshold_lines(model)]
    lines += [*account(model.columns_), *f"Settings: {model!r}".splitlines()]
    if hasattr(model, "n_rows_"):
        lines.append(f"Trained on {counted(model.n_rows_, 'row')}")
    parts = [_importances(model)]
    try:
        if record := notes.get("held_out"):
            parts.append([f"Held out: {counted(record['rows'], 'row')}", *summary(record)])
        parts.append(_latest_lines(notes["latest"]) if "latest" in notes else [])
    except (LookupError, TypeError, AttributeError, ValueError):  # Notes are anyone's to write.
        parts.append(["Its notes hold scores that `xpmlp train` did not write."])
    return lines + [line for part in parts if part for line in ("", *part)]


def _save(model: Any, options: Namespace, name: str, record: dict[str, Any]) -> None:
    model.notes_[name] = {key: value for key, value in record.items() if key not in TOO_LONG}
    with interrupts_held():
        model.save(options.output)


def _advice(scores: Classification | Regression | None) -> list[str]:
    """What to do if one of two classes is all but never found."""
    is_binary = isinstance(scores, Classification) and len(scores.labels) == 2
    return [
        f"Few of {c['label']!r} are found. To find more, pass --class-weight balanced, or as in "
        + shlex.quote(f"--threshold={c['label']}=0.2")
        for c in (scores.record()["classes"] if scores and is_binary else ())
        if c["rows"] and c["recall"] < 0.2
    ]


def _most_important(model: Any) -> list[Any]:
    shares = np.asarray(getattr(model, "feature_importances_", ()))
    places = np.argsort(-shares, kind="stable")[:MOST_IMPORTANT]
    return [
        model.columns_[i] for i in places if shares[i] >= min(LEAST_IMPORTANCE, shares.max()) > 0
    ]


def _importances(model: Any) -> list[str]:
    if not (columns := _most_important(model)):
        return []
    shares = np.sort(model.feature_importances_)[::-1]
    table = [(column.name, f"{share:.0%}") for column, share in zip(columns, shares, strict=False)]
    return ["Columns that matter most, by the harm of shuffling each:", *aligned(table)]


def _gives_away(variables: list[Array], y: Array, are_classes: bool) -> bool:
    """Whether a tree on one column's variables all but never errs on rows that it has not met."""
    from sklearn import model_selection, tree

    rows = np.random.default_rng(0).permutation(len(y))[:MOST_ROWS]
    # In ranks, no value overflows a tree's float32, and no extreme target outweighs the rest.
    x, y = pd.DataFrame(np.transpose(variables)[rows]).rank(), pd.Series(y[rows]).rank().to_numpy()
    if len(y) < FEWEST_ROWS or not np.ptp(y):
        return False
    y = np.unique(y, return_inverse=True)[1] if are_classes else y
    kind = tree.DecisionTreeClassifier if are_classes else tree.DecisionTreeRegressor
    folds = model_selection.KFold(5)
    guesses = model_selection.cross_val_predict(kind(random_state=0), x, y, cv=folds)
    if are_classes:
        return bool((guesses != y).sum() <= (1 - GIVEAWAY) * (len(y) - np.bincount(y).max()))
    return bool(np.mean((guesses - y) ** 2) <= (1 - GIVEAWAY) * y.var())


def _later_by(model: Any, rows: Rows, validation: list[Chunk]) -> str | None:
    """The name of the date by which no row of `--validation` precedes one of training, if any."""
    if not (validation and (split := in_time(model.columns_, rows.x, 0))):
        return None
    name, last = split[:2]
    column = next(column for column in model.columns_ if column.name == name)
    seconds = np.concat([column.parse(chunk.x[name])[0] for chunk in validation])
    return name if (seconds >= last).any() and not (seconds < last).any() else None


def _latest(model: Any, rows: Rows, options: Namespace) -> dict[str, Any] | None:
    """The scores on the latest rows of a second model, trained on the earlier ones."""
    from sklearn.base import clone

    if not (split := in_time(model.columns_, rows.x, options.holdout)):
        return None
    name, start, earlier, later = split
    past, future = rows.where(earlier), rows.where(later)
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about a model that nobody keeps.
            twin = clone(model).fit(past.x, past.y, groups=past.groups)
            record = score([predicted(twin, future.x, future.y)], classes(twin)).record()
    except ValueError as error:
        remark(f"xpmlp: note: The latest rows by {name!r} cannot be scored. {error}")
        return None
    moment = np.datetime_as_string(np.datetime64(int(start), "s"), unit="auto")
    return record | {"column": name, "start": str(moment), "earlier": len(past.y)}


def _latest_lines(record: dict[str, Any]) -> list[str]:
    return [
        f"Latest: {counted(record['rows'], 'row')}, with {record['column']!r} from "
        f"{record['start']}, for a model trained on the {record['earlier']:,} before them",
        *summary(record),
        "These are the figures to expect of the future.",
    ]
