"""Reading a table as a trained model needs it."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from xpmlp.cli.jobs import Batch
from xpmlp.cli.printing import counted, some
from xpmlp.cli.tables.common import (
    account,
    check_finite,
    classes,
    form_of,
    note_unanswered,
    outputs,
)
from xpmlp.io.tables import Form, Table

KINDS = {"number": "number", "date": "date"}
"""How the reader reads the estimators' kinds of column. The others are text."""


def batches(model: Any, options: Namespace, answers: bool) -> Iterator[Batch]:
    notes, used = model.notes_, [c for c in model.columns_ if c.kind != "ignored"]
    kinds = {c.name: notes.get("kinds", {}).get(c.name, KINDS.get(c.kind, "text")) for c in used}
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
        check_finite(frame, table)
        x, rest = frame.iloc[:, : len(kinds)], frame.iloc[:, len(kinds) :]
        wanted = rest.iloc[:, -1].notna().to_numpy() if answers else ~empty
        n_unanswered += (~wanted & ~empty).sum()
        truth = rest.iloc[:, -1][wanted].to_numpy() if answers else None
        beside = {name: rest[name].fillna("").tolist() for name in kept}
        x = x[wanted].set_axis(list(kinds), axis=1).reindex(columns=_inputs(model))
        yield Batch(outputs(model, x), truth, beside, empty)
    note_unanswered(n_unanswered)


def describe(model: Any) -> list[str]:
    lines = [f"Target: {model.notes_['target']}"] if "target" in model.notes_ else []
    if labels := classes(model):
        lines.append(f"Classes: {some(labels, 100)}")
    return [*lines, *account(model.columns_), *f"Settings: {model!r}".splitlines()]


def _inputs(model: Any) -> list[str]:
    return [column.name for column in model.columns_]


def _open_like_training(model: Any, options: Namespace, needed: list[str]) -> Table:
    """With no names to go by, the columns must be those of training, with or without the target."""
    notes = model.notes_
    usual = Form(**notes.get("form", {"header": hasattr(model, "feature_names_in_")}))
    names = notes.get("names") or _inputs(model)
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
