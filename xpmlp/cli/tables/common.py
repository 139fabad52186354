"""What training on a table and running on one both need."""

import warnings
from argparse import Namespace
from collections import defaultdict
from dataclasses import fields
from typing import Any

import numpy as np

from xpmlp.arrays import Array
from xpmlp.cli.jobs import Predictions
from xpmlp.cli.parsing import UsageError
from xpmlp.cli.printing import counted, some
from xpmlp.io.labels import label_key
from xpmlp.io.tables import Form, Table

MOST_COLUMNS_LISTED, MOST_NAMED = 20, 5

NO_AND_YES = ("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"), ("false", "true")


def classes(model: Any) -> list[Any] | None:
    labels = getattr(model, "classes_", None)
    return None if labels is None else list(labels.tolist())


def predicted(
    model: Any, x: Any, truth: Array = None, interval: float | None = None
) -> Predictions:
    if (labels := classes(model)) is not None:
        p = model.predict_proba(x) if len(x) else np.empty((0, len(labels)))
        return Predictions(p, truth, chosen=model._chosen(p))
    values = model.predict(x) if len(x) else np.empty(0)
    ends = interval and (model.predict_interval(x, interval) if len(x) else np.empty((0, 2)))
    # The networks give about seven digits of the targets' spread, wherever their centre is.
    more = np.log10(max(abs(model._centre) / (model._spread or 1e-300), 1))
    return Predictions(values, truth, ends=ends, digits=int(min(7 + more, 17)))


def account(columns: list[Any]) -> list[str]:
    """A line for each column; or if they are many, for each kind."""
    if len(columns) <= MOST_COLUMNS_LISTED:
        return ["Columns:", *(f"  {column}" for column in columns)]
    kinds = defaultdict(list)
    for c in columns:
        kinds[f"ignored ({c.note})" if c.kind == "ignored" else c.kind].append(c.name)
    lines = (f"  {kind}: {some(names, MOST_NAMED)}" for kind, names in kinds.items())
    return [f"Columns: {len(columns):,}", *lines]


def class_named(text: str, labels: list[Any] | None, flag: str) -> Any:
    """The class that an option names, as it is printed or else in another letter case."""
    if labels is None:
        raise UsageError(f"{flag} is for classes, but the target is a number. Leave it out.")
    for key in str, lambda label: label_key(str(label)):
        if len(found := [label for label in labels if key(label) == key(text)]) == 1:
            return found[0]
    raise UsageError(f"{flag} names {text!r}. Name one of the classes {some(labels)}.")


def threshold_of(options: Namespace, labels: list[Any] | None) -> dict[Any, float]:
    """`--threshold`, as the estimator takes it. A bare number is for the class that says yes."""
    text, least = options.threshold
    if text is None and labels and tuple(str(x).lower() for x in labels) not in NO_AND_YES:
        raise UsageError(f"Name the class for --threshold, as in {labels[-1]}={least}.")
    text = str(labels[-1]) if text is None and labels else text
    return {class_named(text, labels, "--threshold"): least}


def threshold_lines(model: Any) -> list[str]:
    from xpmlp.estimators.tabular.classifier import check_threshold

    if getattr(model, "threshold", None) is None:
        return []
    place, least = check_threshold(model.threshold, labels := model.classes_.tolist())
    return [f"Predicts {labels[place]!r} where its probability is {least:g} or more."]


def form_of(options: Namespace) -> Form:
    return Form(**{field.name: getattr(options, field.name) for field in fields(Form)})


def check_finite(frame: Any, table: Table) -> None:
    """The estimator would too, but it sees only some of the rows, and so miscounts them."""
    for name, column in frame.select_dtypes("floating").items():
        if (infinite := np.isinf(column.to_numpy())).any():
            raise ValueError(
                f"Row {frame.index[infinite.argmax()] + 1} of column {name!r} in {table.path} "
                "holds infinity. Correct it, or leave the cell empty."
            )


def note_unanswered(n_rows: int) -> None:
    if n_rows:
        warnings.warn(f"Left out {counted(n_rows, 'row')} with no target.", stacklevel=2)
