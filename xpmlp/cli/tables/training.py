"""`xpmlp train`, on a table."""

import warnings
from argparse import Namespace
from dataclasses import asdict, replace
from typing import Any, TypeAlias

import numpy as np

import xpmlp
from xpmlp.arrays import Array
from xpmlp.cli.jobs import Predictions, Trained
from xpmlp.cli.parsing import UsageError
from xpmlp.cli.printing import counted, say, some
from xpmlp.cli.scores import check_classes
from xpmlp.cli.tables.common import account, check_finite, form_of, note_unanswered, outputs
from xpmlp.data.holdout import hold_out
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
    named = [] if options.target is None else [options.target]
    table = Table(options.data, form_of(options), expected=named)
    texts = set(map(table.find, options.text or ()))
    target, x, y, styles = _read(table, texts, options)
    labels = _as_labels(y, options.task, as_typed=target in texts)
    y = y.to_numpy() if labels is None else labels
    groups = np.zeros(len(y)) if labels is None else np.unique(y, return_inverse=True)[1]
    held = hold_out(groups, options.holdout, options.seed)
    task = "regression" if labels is None else f"classification, {groups.max() + 1} classes"
    say(f"Target: {target}. Task: {task}{' (--task changes it)' * (options.task is None)}.")

    kinds = {name: kind_of(dtype) for name, dtype in x.dtypes.items()}
    x = _with_categories(x, texts)
    # As `fit` is about to read them, said while there is still time to stop it.
    once = np.ones((~held).sum())
    say(*account([learn_column(name, column, once) for name, column in x[~held].items()]))
    say(f"Training on {counted(len(once), 'row')}, and holding out {held.sum():,}.")

    kind: Any = xpmlp.TabularRegressor if labels is None else xpmlp.TabularClassifier
    model = kind(**_settings(options, len(y)))
    interrupted = _fit(model, x[~held], y[~held])
    model.columns_ = [replace(column, style=styles[column.name]) for column in model.columns_]
    model.notes_ = {"target": target, "names": table.names, "form": asdict(table.form)}
    model.notes_["kinds"] = kinds

    def held_out() -> Predictions:
        return Predictions(outputs(model, x[held]), y[held])

    return Trained(model, model.history_, [], held_out if held.any() else None, interrupted)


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
    ignored.discard(target)
    if len(ignored) == len(table.names) - 1:
        raise ValueError(f"{table.path} has no column left to learn from. Name or keep another.")
    wanted = {
        name: Wanted(name, "text" if name in texts else None)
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


def _fit(model: Any, x: Any, y: Array) -> bool:
    """Whether Ctrl-C ended it."""
    try:
        with warnings.catch_warnings():  # `check_classes` has said so.
            warnings.filterwarnings("ignore", ".* has the different classes")
            model.fit(x, y)
    except KeyboardInterrupt:
        if not hasattr(model, "history_"):
            raise
        return True
    return False
