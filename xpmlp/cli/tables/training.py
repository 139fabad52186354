"""`xpmlp train`, on a table."""

import warnings
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

import xpmlp
from xpmlp.arrays import Array
from xpmlp.cli.jobs import Predictions, Trained
from xpmlp.cli.parsing import UsageError
from xpmlp.cli.printing import counted, say, some
from xpmlp.cli.scores import check_classes
from xpmlp.cli.tables import held_out, reports
from xpmlp.cli.tables.common import (
    account,
    check_finite,
    class_named,
    form_of,
    note_unanswered,
    predicted,
    threshold_of,
)
from xpmlp.cli.tables.held_out import Rows
from xpmlp.cli.tables.running import predictions
from xpmlp.extras import extra
from xpmlp.io.cells import Style
from xpmlp.io.labels import merged
from xpmlp.io.spelling import time_readings
from xpmlp.io.tables import Table, Wanted
from xpmlp.io.tables.columns import kind_of

Series: TypeAlias = Any

MOST_NUMBERED_CLASSES = 20


def train(options: Namespace) -> Trained:
    extra("sklearn", "cli")
    from xpmlp.estimators.tabular.columns import learn_column

    if options.hidden == ():
        raise UsageError("--hidden 0 is for pictures. For a table, pass widths such as 128,128.")
    held_out.check_options(options)
    named = [] if options.target is None else [options.target]
    table = Table(options.data, form_of(options), expected=named)
    texts = set(map(table.find, options.text or ()))
    target, x, y, styles = _read(table, texts, options)
    groups, group_names = held_out.groups_in(x, table, options)
    labels = _as_labels(y, options.task, as_typed=target in texts)
    classes = None if labels is None else np.unique(labels)
    model = _estimator(options, len(y), None if classes is None else classes.tolist())
    task = "regression" if classes is None else f"classification, {len(classes)} classes"
    say(f"Target: {target}. Task: {task}{' (--task changes it)' * (options.task is None)}.")

    notes = {"target": target, "names": table.names, "form": asdict(table.form)}
    notes["kinds"] = {name: kind_of(dtype) for name, dtype in x.dtypes.items()}
    rows = Rows(_with_categories(x, texts), y.to_numpy() if labels is None else labels, groups)
    held = held_out.chosen(rows, options, by_class=classes is not None)
    kept, once = rows.where(~held), np.ones((~held).sum())
    # As `fit` is about to read them, said while there is still time to stop it.
    columns = [
        replace(learn_column(name, v, once), style=styles[name]) for name, v in kept.x.items()
    ]
    say(*account(columns))
    outline = SimpleNamespace(columns_=columns, notes_=notes, classes_=classes)
    others = held_out.validation_chunks(outline, options)
    held_out.note_shared_groups(outline, group_names, options)
    n_held = held.sum() + sum(len(chunk.x) for chunk in others)
    say(f"Training on {counted(len(once), 'row')}, and holding out {n_held:,}.")

    interrupted = _fit(model, kept)
    model.columns_ = [replace(column, style=styles[column.name]) for column in model.columns_]
    model.notes_ = notes

    def predict() -> Iterable[Predictions]:
        return predictions(model, others) if others else [predicted(model, *rows.where(held)[:2])]

    report = partial(reports.report, model, rows, others, options, interrupted=interrupted)
    return Trained(model, model.history_, [], predict if n_held else None, interrupted, report)


def _read(
    table: Table, texts: set[str], options: Namespace
) -> tuple[str, Any, Series, dict[str, Style]]:
    """The target's name, the inputs, the target, and the style that each column was read in."""
    if len(table.names) < 2:
        raise ValueError(f"{table.path} has only one column. Pass --delimiter CHARACTER.")
    if options.target is None:
        raise UsageError(
            f"Pass the column to predict as --target: one of {some(table.names, 30)}, "
            "or -1 for the last."
        )
    target, ignored = table.find(options.target), set(map(table.find, options.ignore or ()))
    if table.form.header:  # Such as the row numbers that pandas and R write.
        ignored.update(table.unnamed)
    group = None if options.group is None else table.find(options.group)
    if group == target:
        raise UsageError(f"--group {group!r} is the target. Name another column.")
    ignored -= {target, group}
    if not set(table.names) - ignored - {target, group}:
        raise ValueError(f"{table.path} has no column left to learn from. Name or keep another.")
    wanted = {
        name: Wanted(name, "text" if name in texts or name == group else None)
        for name in table.names
        if name not in ignored
    }
    wanted[target].kind = "number" if options.task == "regression" else wanted[target].kind
    wanted[target].levels = ["NA"] * (options.missing is None)  # North America, say, or Namibia.
    x = table.read(list(wanted.values()))
    check_finite(x, table)
    say(f"Read {counted(len(x), 'row')} from {table.path} ({table})")
    if ignored:
        say(f"Left out: {some([name for name in table.names if name in ignored])}")
    if kind_of(x[target].dtype) == "text" and (x[target] == "NA").any():
        if set(x[target].dropna()) <= {"True", "False", "NA"}:  # As R writes booleans.
            x[target] = x[target].mask(x[target] == "NA")
        else:
            warnings.warn("'NA' is a class. Pass --missing NA if it stands for none.", stacklevel=2)
    answered = x[target].notna()
    if not answered.any():
        raise ValueError(f"The target, {target!r}, is empty. Pass another --target.")
    note_unanswered((~answered).sum())
    styles = {name: want.style for name, want in wanted.items()}
    return target, x[answered].drop(columns=target), x[target][answered], styles


def _with_categories(x: Any, asked: set[str]) -> Any:
    """The estimator would take text that is all digits for numbers. Times of day are left to it."""

    def are_times(column: Series) -> bool:
        return all(time_readings(cell)[1] for cell in column.dropna())

    texts = (name for name, dtype in x.dtypes.items() if kind_of(dtype) == "text")
    return x.astype({name: "category" for name in texts if name in asked or not are_times(x[name])})


def _as_labels(y: Series, task: str | None, *, as_typed: bool) -> Array:
    """None for a regression. Text, or a few whole numbers that repeat, make a classification."""
    kind, n_distinct, what = kind_of(y.dtype), y.nunique(), f"The target, {y.name!r},"
    if kind == "date":
        raise ValueError(f"{what} holds {str(y.iloc[0])!r}, not a number. Pass another --target.")
    whole = kind == "number" and bool(((y % 1 == 0) & (y.abs() < 2**53)).all())
    few = n_distinct <= max(2, min(MOST_NUMBERED_CLASSES, len(y) // 3))
    if task == "regression" or (task is None and kind == "number" and not (whole and few)):
        return None
    if n_distinct == len(y) > 2:
        raise ValueError(
            f"{what} differs in every row, so it has no classes. Pass another --target."
        )
    if task is None and n_distinct > max(MOST_NUMBERED_CLASSES, len(y) / 2):
        raise UsageError(
            f"{what} is text, with {n_distinct:,} values such as {y.iloc[0]!r} in {len(y):,} rows. "
            "Pass --task regression if they are amounts, or --task classification."
        )
    labels = y.astype("int64" if whole else str).to_numpy("int64" if whole else object)
    labels = labels if whole or as_typed else np.array(merged(labels.tolist()), object)
    check_classes(list(dict.fromkeys(labels.tolist())), what)
    return labels


def _estimator(options: Namespace, n_rows: int, classes: list[Any] | None) -> Any:
    settings = _settings(options, n_rows)
    if options.threshold:
        settings["threshold"] = threshold_of(options, classes)
    if options.class_weight:
        settings["class_weight"] = _class_weight(options.class_weight, classes)
    kind: Any = xpmlp.TabularClassifier if classes else xpmlp.TabularRegressor
    return kind(**settings)


def _class_weight(given: list[Any], classes: list[Any] | None) -> Any:
    if classes is None:
        raise UsageError("--class-weight is for a target of classes, not numbers. Leave it out.")
    if "balanced" in given and len(given) > 1:
        raise UsageError("--class-weight takes balanced or weights, not both. Drop one.")
    if given == ["balanced"]:
        return "balanced"
    return {class_named(text, classes, "--class-weight"): weight for text, weight in given}


def _settings(options: Namespace, n_rows: int) -> dict[str, Any]:
    return {
        "hidden_layer_sizes": options.hidden,
        "epochs": options.epochs,
        "batch_size": n_rows if options.batch_size == "all" else options.batch_size,
        "learning_rate": options.learning_rate,
        "dropout": options.dropout,
        "n_members": options.members,
        "random_state": options.seed,
        "progress": options.progress,
        "backend": options.backend,
        "engine": options.engine,
        "n_threads": options.threads,
    }


def _fit(model: Any, rows: Rows) -> bool:
    """Whether Ctrl-C ended it."""
    try:
        with warnings.catch_warnings():  # `check_classes` has said so.
            warnings.filterwarnings("ignore", ".* has the different classes")
            model.fit(rows.x, rows.y, groups=rows.groups)
    except KeyboardInterrupt:
        if not hasattr(model, "history_"):
            raise
        return True
    return False
