"""The settings that both estimators take by keyword."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xpmlp.backend import BackendChoice
from xpmlp.maths.schedules import Schedule


# The dataclass writes the `__init__` that scikit-learn asks for: it stores and does nothing else.
@dataclass(kw_only=True, repr=False, eq=False)
class Settings:
    """The keyword settings of both estimators. Those up to `max_fun` are scikit-learn's."""

    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    dropout: float | Sequence[float] = 0.0
    weight_decay: float = 0.0
    schedule: str | Schedule | None = None
    scoring: str | None = None
    callbacks: Sequence[Callable[[Any], bool | None]] | None = None
    dtype: Any = None
    backend: BackendChoice = "auto"
    engine: str = "auto"
    precision: str | None = None
    n_threads: int | None = None
