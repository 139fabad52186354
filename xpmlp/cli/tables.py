"""The subcommands' work on a table."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict, fields
from typing import Any

import numpy as np

import xpmlp
from xpmlp.arrays import Array
from xpmlp.cli.jobs import Batch, Trained, hold_out
from xpmlp.cli.parsing import UsageError
from xpmlp.cli.printing import counted, say, some
from xpmlp.cli.scores import check_classes
from xpmlp.extras import extra
from xpmlp.io.tables import Form, Table
from xpmlp.io.tables.cells import Series, kind_of

MOST_NUMBERED_CLASSES = 20
KINDS = {"number": "number", "date": "date", "category": "text", "boolean": "text"}
"""How the reader reads each of the estimators' kinds of column."""


def train(options: Namespace) -> Trained:
    extra("sklearn", "cli")
    from xpmlp.estimators.tabular.columns import learn_column

    if options.hidden == ():
        raise UsageError("--hidden 0 is for pictures. For a table, pass widths such as 128,128.")
    named = [] if options.target is None else [options.target]
    table = Table(options.data, _form(options), expected=named)
    target, x, y = _read(table, options)
    labels = _as_labels(y, options.task)
    y = y.to_numpy() if labels is None else labels
    groups = np.zeros(len(y)) if labels is None else np.unique(y, return_inverse=True)[1]
    held = hold_out(groups, options.holdout, options.seed)
    task = "regression" if labels is None else f"classification, {groups.max() + 1} classes"
    say(f"Target: {target}. Task: {task}{' (--task changes it)' * (options.task is None)}.")

    kinds = {name: kind_of(dtype) for name, dtype in x.dtypes.items()}
    # The estimator would take text that is all digits for numbers.
    x = x.astype({name: "category" for name, kind in kinds.items() if kind == "text"})
    # As `fit` is about to read them, said while there is still time to stop it.
    once = np.ones((~held).sum())
    say(*_account([learn_column(name, column, once) for name, column in x[~held].items()]))
    say(f"Training on {counted(len(once), 'row')}, and holding out {held.sum():,}.")

    kind = xpmlp.TabularRegressor if labels is None else xpmlp.TabularClassifier
    model = kind(**_settings(options, len(y)))
    interrupted = _fit(model, x[~held], y[~held])
    model.notes_ = {"target": target, "names": table.names, "form": asdict(table.form)}
    model.notes_["kinds"] = kinds

    def held_out() -> Batch:
        return Batch(_outputs(model, x[held]), y[held])

    return Trained(model, model.history_, [], held_out if held.any() else None, interrupted)


def batches(model: Any, options: Namespace, answers: bool) -> Iterator[Batch]:
    notes, used = model.notes_, [c for c in model.columns_ if c.kind != "ignored"]
    kinds = {c.name: notes.get("kinds", {}).get(c.name, KINDS[c.kind]) for c in used}
    table = _open_like_training(model, options, list(kinds))
    spellings = table.match(kinds)
    if absent := [name for name in kinds if name not in spellings]:
        raise ValueError(f"{table.path} lacks {some(absent)}. It has {some(table.names)}.")
    columns = [(spellings[name], kind) for name, kind in kinds.items()]
    kept = list(dict.fromkeys(map(table.find, options.keep or ())))
    columns += [(name, "verbatim") for name in kept]
    if answers:
        numbered = classes(model) is None or np.array(classes(model)).dtype.kind in "iuf"
        columns.append((_target(table, notes, options), "number" if numbered else "text"))

    n_unanswered = 0
    for frame, empty in table.chunks(columns):
        _check_finite(frame, table)
        x, rest = frame.iloc[:, : len(kinds)], frame.iloc[:, len(kinds) :]
        wanted = rest.iloc[:, -1].notna().to_numpy() if answers else ~empty
        n_unanswered += (~wanted & ~empty).sum()
        truth = rest.iloc[:, -1][wanted].to_numpy() if answers else None
        beside = {name: rest[name].fillna("").tolist() for name in kept}
        x = x[wanted].set_axis(list(kinds), axis=1).reindex(columns=_inputs(model))
        yield Batch(_outputs(model, x), truth, beside, empty)
    _note_unanswered(n_unanswered)


def classes(model: Any) -> list[Any] | None:
    return list(model.classes_.tolist()) if hasattr(model, "classes_") else None


def describe(model: Any) -> list[str]:
    lines = [f"Target: {model.notes_['target']}"] if "target" in model.notes_ else []
    if labels := classes(model):
        lines.append(f"Classes: {some(labels, 100)}")
    return [*lines, *_account(model.columns_), *f"Settings: {model!r}".splitlines()]


def _account(columns: list[Any]) -> list[str]:
    return ["Columns:", *(f"  {column}" for column in columns)]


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


def _form(options: Namespace) -> Form:
    return Form(**{field.name: getattr(options, field.name) for field in fields(Form)})


def _read(table: Table, options: Namespace) -> tuple[str, Any, Series]:
    """The target's name, the inputs and the target."""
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
    kinds = dict.fromkeys(map(table.find, options.text or ()), "text")
    if options.task == "regression":
        kinds[target] = "number"
    x = table.read([(name, kinds.get(name)) for name in table.names if name not in ignored])
    _check_finite(x, table)
    say(f"Read {counted(len(x), 'row')} from {table.path} ({table})")
    if ignored:
        say(f"Left out: {some([name for name in table.names if name in ignored])}")
    answered = x[target].notna()
    if not answered.any():
        raise ValueError(f"The target, {target!r}, is empty. Pass another --target.")
    _note_unanswered((~answered).sum())
    return target, x[answered].drop(columns=target), x[target][answered]


def _check_finite(frame: Any, table: Table) -> None:
    """The estimator would too, but it sees only some of the rows, and so miscounts them."""
    for name, column in frame.select_dtypes("floating").items():
        if (infinite := np.isinf(column.to_numpy())).any():
            raise ValueError(
                f"Row {frame.index[infinite.argmax()] + 1} of column {name!r} in {table.path} "
                "holds infinity. Correct it, or leave the cell empty."
            )


def _as_labels(y: Series, task: str | None) -> Array:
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
    check_classes(list(dict.fromkeys(labels.tolist())), what)
    return labels


def _fit(model: Any, x: Any, y: Array) -> bool:
    """Whether Ctrl-C ended it."""
    try:
        model.fit(x, y)
    except KeyboardInterrupt:
        if not hasattr(model, "history_"):
            raise
        return True
    return False


def _inputs(model: Any) -> list[str]:
    return [column.name for column in model.columns_]


def _outputs(model: Any, x: Any) -> Array:
    if (labels := classes(model)) is None:
        return model.predict(x) if len(x) else np.empty(0)
    return model.predict_proba(x) if len(x) else np.empty((0, len(labels)))


def _open_like_training(model: Any, options: Namespace, needed: list[str]) -> Table:
    """With no names to go by, the columns must be those of training, with or without the target."""
    notes = model.notes_
    usual = Form(**notes.get("form", {"header": hasattr(model, "feature_names_in_")}))
    names = notes.get("names") or _inputs(model)
    table = Table(options.data, _form(options), usual, needed if usual.header else ())
    if table.form.header and usual.header:
        return table
    inputs = [name for name in names if name != notes.get("target")]
    for width in table.width, len(table.names):
        if fitting := [order for order in (names, inputs) if len(order) == width]:
            table.rename(fitting[0])
            return table
    raise ValueError(
        f"{table.path} has {counted(len(table.names), 'column')}, and no names to match. "
        f"It needs the {len(inputs)} of training in their order, with or without the target."
    )


def _target(table: Table, notes: dict[str, Any], options: Namespace) -> str:
    if options.target is not None:
        return table.find(options.target)
    if "target" not in notes or not (found := table.match([notes["target"]])):
        name = f" {notes['target']!r}" if "target" in notes else " known to be the target"
        raise ValueError(f"{table.path} has no column{name}. Pass --target COLUMN.")
    return found[notes["target"]]


def _note_unanswered(n_rows: int) -> None:
    if n_rows:
        warnings.warn(f"Left out {counted(n_rows, 'row')} with no target.", stacklevel=2)
