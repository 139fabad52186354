"""Reading a table as a trained model needs it."""

import warnings
from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from xpmlp.arrays import Array
from xpmlp.cli.jobs import Predictions
from xpmlp.cli.parsing import UsageError
from xpmlp.cli.printing import counted, remark, some
from xpmlp.cli.tables.common import (
    check_finite,
    classes,
    form_of,
    note_unanswered,
    predicted,
    threshold_lines,
    threshold_of,
)
from xpmlp.io.cells import Style
from xpmlp.io.spelling import BLANKS
from xpmlp.io.tables import Form, Table, Wanted

KINDS = {"number": "number", "date": "date"}
"""How the reader reads the estimators' kinds of column. The others are text."""


class Chunk(NamedTuple):
    """Some of a file's rows: the model's inputs, and what `Predictions` carries with them."""

    x: Any
    truth: Array
    beside: dict[str, list[str]]
    empty: Array


def batches(model: Any, options: Namespace, answers: bool) -> Iterator[Predictions]:
    if options.interval and classes(model):
        raise UsageError("--interval is for numbers, but the model gives classes. Leave it out.")
    if options.threshold:
        model.threshold = threshold_of(options, classes(model))
    for line in threshold_lines(model):
        remark(line)
    return predictions(model, chunks(model, options, answers), options.interval)


def predictions(
    model: Any, chunks: Iterable[Chunk], interval: float | None = None
) -> Iterator[Predictions]:
    from xpmlp.estimators.tabular.surprises import MESSAGE, Surprises

    surprises = Surprises([c for c in model.columns_ if c.kind != "ignored"])
    for x, truth, beside, empty in chunks:
        surprises.read([series for _, series in x.items()])
        with warnings.catch_warnings():  # One warning will do for all the chunks.
            warnings.filterwarnings("ignore", MESSAGE)
            found = predicted(model, x.reindex(columns=_inputs(model)), truth, interval)
        yield replace(found, beside=beside, empty=empty)
    surprises.warn()


def chunks(model: Any, options: Namespace, answers: bool) -> Iterator[Chunk]:
    """The rows of a file. Of the model, this reads only `notes_`, `columns_` and `classes_`."""
    notes, used = model.notes_, [c for c in model.columns_ if c.kind != "ignored"]
    names = [column.name for column in used]
    table = _open_like_training(model, options, names)
    spellings = table.match(names)
    if absent := [name for name in names if name not in spellings]:
        raise ValueError(f"{table.path} lacks {some(absent)}. It has {some(table.names)}.")
    wanted = [_as_in_training(column, spellings[column.name], notes, table) for column in used]
    kept = list(dict.fromkeys(map(table.find, options.keep or ())))
    wanted += [Wanted(name, "verbatim") for name in kept]
    if answers:
        numbered = classes(model) is None or np.array(classes(model)).dtype.kind in "iuf"
        kind = "number" if numbered else "text"
        wanted.append(Wanted(_target(table, notes, options), kind, classes(model) or ()))

    n_unanswered = 0
    for frame, rows in table.chunks(wanted):
        check_finite(frame, table)
        if answers:
            answered = frame.iloc[:, -1].notna()
            frame, n_unanswered = frame[answered], n_unanswered + (~answered).sum()
        x, rest = frame.iloc[:, : len(used)].set_axis(names, axis=1), frame.iloc[:, len(used) :]
        truth = rest.iloc[:, -1].to_numpy() if answers else None
        beside = {name: rest[name].reindex(rows).fillna("").tolist() for name in kept}
        yield Chunk(x, truth, beside, ~np.isin(rows, frame.index))
    note_unanswered(n_unanswered)


def _inputs(model: Any) -> list[str]:
    return [column.name for column in model.columns_]


def _as_in_training(column: Any, name: str, notes: dict[str, Any], table: Table) -> Wanted:
    """A column keeps its kind, its levels such as "NA", and the style of its numbers or dates."""
    form = notes.get("form", {})
    kind = notes.get("kinds", {}).get(column.name, KINDS.get(column.kind, "text"))
    usual = dict(column.style if column.seen else _orders_of_format_1(form.get("day_first")))
    mark = table.form.decimal
    if table.form.sheet or form.get("sheet") or mark != form.get("decimal", mark):
        usual.pop("decimal", None)  # The two files need not have the same mark.
    return Wanted(name, kind, set(column.levels if column.has_levels else ()), usual)


def _orders_of_format_1(day_first: bool | None) -> Style:
    """Such a file has one order for all dates. Where they have dots, "month" is in doubt."""
    dotted = dict.fromkeys(["n.n.yy", "n.n.yyyy"], "" if day_first is False else "day")
    return Form(day_first=day_first).style | dotted


def _open_like_training(model: Any, options: Namespace, needed: list[str]) -> Table:
    """Open a table to predict from. Without names, its columns must be those of training."""
    notes = model.notes_
    usual = Form(**notes.get("form", {"header": hasattr(model, "feature_names_in_")}))
    names = notes.get("names") or _inputs(model)
    if "form" in notes and usual.missing is None and not any(c.seen for c in model.columns_):
        usual.missing = BLANKS  # In format 1, such text was missing in Parquet too.
    table = Table(options.data, form_of(options), usual, needed if usual.header else ())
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
