"""What `tables` and `pictures` have in common, so that a subcommand need not tell them apart.

Each has `train`, `batches`, `classes` and `describe`.
"""

from argparse import Namespace
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from xpmlp import History, load
from xpmlp.arrays import Array
from xpmlp.cli.options import PICTURES, TABLES
from xpmlp.cli.parsing import check_applies

KINDS = {"PictureClassifier": PICTURES, "TabularClassifier": TABLES, "TabularRegressor": TABLES}


@dataclass(frozen=True)
class Predictions:
    """A model's outputs for one batch of a file, and what goes with them."""

    outputs: Array
    """Probabilities, of shape (rows, classes), or values, of shape (rows,)."""
    truth: Array = None
    """The known answers, if they were asked for."""
    beside: dict[str, list[str]] = field(default_factory=dict)
    """Columns to write before the predictions."""
    empty: Array = None
    """True for each of the file's rows that holds nothing, and so is not in `outputs`."""
    chosen: Array = None
    """The place of each row's class, where that need not be the likeliest."""
    ends: Array = None
    """The low and the high end of each value's interval, if they were asked for."""
    digits: int = 7
    """How many significant digits of a value mean anything."""

    @property
    def places(self) -> Array:
        """The place of each row's class among the model's."""
        return self.outputs.argmax(axis=1) if self.chosen is None else self.chosen


@dataclass(frozen=True)
class Trained:
    model: Any
    history: History
    account: list[str]
    """Lines to print once the model is safe on disk: Ctrl-C may have closed the pipe."""
    held_out: Callable[[], Iterable[Predictions]] | None
    """Predicts those rows. It too waits until then."""
    interrupted: bool
    report: Callable[[Any], None] = lambda scores: None
    """Tells the rest, once the held-out scores are printed. It gets those, or None."""


def job_for(kind: str, options: Namespace) -> Any:
    check_applies(options, kind)
    return import_module(f"xpmlp.cli.{kind}")


def open_model(options: Namespace) -> tuple[Any, Any]:
    """The model, and the module that runs it."""
    model = load(options.model, backend=options.backend or "auto")
    if (name := type(model).__name__) not in KINDS:
        raise ValueError(
            f"{options.model} holds an {name}, which takes arrays and not files. "
            "Open it with xpmlp.load in Python, or make a model with `xpmlp train`."
        )
    runner = model.net if KINDS[name] == PICTURES else model
    runner.engine, runner.n_threads = options.engine or "auto", options.threads
    return model, job_for(KINDS[name], options)
