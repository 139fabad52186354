"""What training on a table and running on one both need."""

import warnings
from argparse import Namespace
from dataclasses import fields
from typing import Any

import numpy as np

from xpmlp.arrays import Array
from xpmlp.cli.printing import counted
from xpmlp.io.tables import Form, Table


def classes(model: Any) -> list[Any] | None:
    return list(model.classes_.tolist()) if hasattr(model, "classes_") else None


def outputs(model: Any, x: Any) -> Array:
    if (labels := classes(model)) is None:
        return model.predict(x) if len(x) else np.empty(0)
    return model.predict_proba(x) if len(x) else np.empty((0, len(labels)))


def account(columns: list[Any]) -> list[str]:
    return ["Columns:", *(f"  {column}" for column in columns)]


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
