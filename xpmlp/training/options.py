"""Checks on the options of training that are neither arrays nor part of the network."""

import inspect
from typing import Any

import numpy as np

from xpmlp.backend import Backend
from xpmlp.engines import ENGINES, PRECISIONS, Launcher
from xpmlp.maths import settings
from xpmlp.maths.optimizers import Optimizer
from xpmlp.maths.schedules import SCHEDULES, Schedule
from xpmlp.training.patience import Patience


def check_launcher(
    backend: Backend, engine: str, n_threads: int | None, precision: str | None, dtype: str
) -> Launcher:
    settings.look_up("engine", engine, dict.fromkeys(ENGINES))
    threads = None if n_threads is None else settings.count("n_threads", n_threads)
    if precision is not None:
        settings.look_up("precision", precision, dict.fromkeys(PRECISIONS))
        if dtype != "float32":
            raise ValueError(f'precision={precision!r} needs dtype="float32". Drop one.')
    return Launcher(backend, engine, threads, precision)


def check_optimizer(optimizer: Optimizer) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"optimizer={optimizer!r} is not an optimizer. "
            "Pass one such as xpmlp.SGD(0.1), xpmlp.Adam(1e-3) or xpmlp.AdamW(1e-3)."
        )
    return optimizer


def check_schedule(schedule: str | Schedule | None) -> Schedule | None:
    return None if schedule is None else settings.formula("schedule", schedule, Schedule, SCHEDULES)


def check_patience(patience: int | None, validation: object) -> Patience | None:
    if patience is None:
        return None
    if validation is None:
        raise ValueError(
            f"patience={patience!r} watches the validation loss. Pass validation_data."
        )
    return Patience(settings.count("patience", patience))


def check_callbacks(callbacks: Any, *arguments: str) -> None:
    if not isinstance(callbacks, list | tuple) or not all(map(callable, callbacks)):
        raise TypeError(f"callbacks={callbacks!r} is not valid. Pass a list of functions.")
    for callback in callbacks:
        try:
            inspect.signature(callback).bind(*arguments)
        except TypeError:
            call = f"callback({', '.join(arguments)})"
            raise TypeError(
                f"callbacks holds {callback!r}. Pass one that can be called as {call}."
            ) from None
        except ValueError:  # Some functions written in C do not say what they take.
            continue


def asks_to_stop(answer: object) -> bool:
    """Only True does: a lambda that writes to a file returns a count, and means nothing by it."""
    return isinstance(answer, bool | np.bool) and bool(answer)
