"""Which rows `train` scores a model on: a share, whole groups, another file's, or the latest."""

import warnings
from argparse import Namespace
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xpmlp.arrays import Array
from xpmlp.cli.jobs import Predictions
from xpmlp.cli.outputs import is_same
from xpmlp.cli.parsing import UsageError
from xpmlp.cli.printing import counted, remark, say
from xpmlp.cli.scores import score
from xpmlp.cli.tables.common import classes
from xpmlp.cli.tables.running import Chunk, chunks
from xpmlp.data.holdout import hold_out
from xpmlp.io.tables import Table


class Rows(NamedTuple):
    x: Any
    y: Array
    groups: Array | None

    def where(self, chosen: Array) -> "Rows":
        return Rows(*(None if part is None else part[chosen] for part in self))


def check_options(options: Namespace) -> None:
    if options.validation and options.holdout_given:
        raise UsageError("--validation and --holdout both choose the held-out rows. Drop one.")
    if options.validation and is_same(options.validation, options.data):
        raise UsageError(f"--validation {options.validation} is trained on. Name another file.")


def groups_in(x: Any, table: Table, options: Namespace) -> tuple[Array | None, set[str]]:
    """Each row's number for `--group`, and the groups' names. This takes that column out of `x`."""
    if options.group is None:
        return None, set()
    groups, names = pd.factorize(x.pop(name := table.find(options.group)))
    if groups.min() < 0:
        raise ValueError(
            f"Row {x.index[groups.argmin()] + 1} of column {name!r} in {table.path} is empty. "
            "Give every row a group."
        )
    say(f"Groups: {name}, with {counted(len(names), 'value')}. It is not an input.")
    return groups, set(names)


def chosen(rows: Rows, options: Namespace, *, by_class: bool) -> Array:
    """True for the rows to hold out."""
    share = 0 if options.validation else options.holdout
    if rows.groups is None:
        kinds = np.unique(rows.y, return_inverse=True)[1] if by_class else np.zeros(len(rows.y))
        return hold_out(kinds, share, options.seed)
    n_groups = rows.groups.max() + 1
    held = hold_out(np.zeros(n_groups), share and max(share, 1 / n_groups), options.seed)
    if (~held).sum() < 2:
        raise ValueError(
            f"Of {counted(n_groups, 'group')}, only one is left to train on, and that needs two. "
            "Pass another --group, or a lower --holdout."
        )
    return held[rows.groups]


def validation_chunks(outline: Any, options: Namespace) -> list[Chunk]:
    """The rows of `--validation`. They are read before training, so that a fault is found early."""
    if not options.validation:
        return []
    given = Namespace(**vars(options) | {"data": options.validation, "target": None})
    found, labels = list(chunks(outline, given, answers=True)), classes(outline)
    truth = np.concat([np.empty(0, int), *(chunk.truth for chunk in found)])
    guesses = np.zeros((len(truth), 0) if labels else len(truth))
    with warnings.catch_warnings(action="ignore"):  # They come again with the real scores.
        score([Predictions(guesses, truth, chosen=np.zeros(len(truth), int))], labels)
    return found


def note_shared_groups(outline: Any, trained: set[str], options: Namespace) -> None:
    """Say if `--validation` has groups that are trained on. It need not have their column."""
    if not (options.validation and trained):
        return
    given = Namespace(**vars(options) | {"data": options.validation, "keep": [options.group]})
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):
        columns = (x for chunk in chunks(outline, given, False) for x in chunk.beside.values())
        held = {cell.strip() for column in columns for cell in column} - {""}
        if shared := held & trained:
            remark(
                f"xpmlp: note: {len(shared):,} of the {counted(len(held), 'group')} in "
                f"{options.validation} are trained on too, so its scores are not for new groups."
            )


def in_time(columns: list[Any], x: Any, share: float) -> tuple[str, float, Array, Array] | None:
    """A date column's name, a moment, the rows before it, and about `share` of them from it on.

    Of several dates it takes the latest, as an order's is beside a birth's. One that most rows
    lack is passed over.
    """
    dates = {c.name: c.parse(x[c.name])[0] for c in columns if c.kind == "date"}
    known = {name: v[~np.isnan(v)] for name, v in dates.items()}
    usable = [name for name, v in known.items() if 2 * len(v) >= len(x) and np.ptp(v)]
    if not usable:
        return None
    name = max(usable, key=lambda name: np.median(known[name]))
    seconds = known[name]
    start = max(np.quantile(seconds, 1 - share, method="higher"), np.unique(seconds)[1])
    return name, start, dates[name] < start, dates[name] >= start
