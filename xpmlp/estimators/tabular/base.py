"""The stages of a fit and of a prediction, which the two tabular estimators share."""

from abc import ABC, abstractmethod
from dataclasses import fields
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted, check_random_state

from xpmlp.arrays import Array
from xpmlp.backend import BackendChoice, get_backend
from xpmlp.data import checks
from xpmlp.engines import check_launcher
from xpmlp.estimators.fitted import Portable
from xpmlp.estimators.inputs import on_host
from xpmlp.estimators.tabular import frames, saving
from xpmlp.estimators.tabular.columns import KINDS, Column, learn_column, warn_of_ignored
from xpmlp.estimators.tabular.ensemble import Ensemble, Where
from xpmlp.estimators.tabular.folds import FEWEST_TO_VALIDATE, chosen_rows, numbered
from xpmlp.estimators.tabular.held_out import HeldOut
from xpmlp.estimators.tabular.recipe import Recipe
from xpmlp.estimators.tabular.surprises import Surprises
from xpmlp.estimators.tabular.training import Rows, Targets, Training
from xpmlp.interrupts import interrupts_held
from xpmlp.io.atomic import FilePath
from xpmlp.io.model_file import ModelFile
from xpmlp.io.values import Formulas, attributes
from xpmlp.training.history import History
from xpmlp.validation import flag


class BaseTabular(Portable, ABC):
    """
    Args:
        hidden_layer_sizes: The widths of every network but the linear ones. Here and in the next
            five, None leaves the choice to the recipe.
        epochs: The most that each network trains for. It keeps its best.
        batch_size: The most rows in a step.
        learning_rate: The optimizer's.
        dropout: The share of hidden units zeroed in training.
        n_members: The networks of each design. Each is validated on another fold of the rows.
        random_state: An integer gives the same model every time, on any number of threads.
        progress: Whether to show a bar. By default, on a terminal or in a notebook.
        backend: As for `MLP`. "auto" computes on the host, where the table is.
        engine: As for `MLP`.
        precision: As for `MLP`.
        n_threads: The most threads. Networks train side by side, one a thread.
    """

    columns_: list[Column]
    """How each column was read. Each has a `name` and a `kind`, and prints as a line."""
    feature_importances_: Array
    """For each column, its share of the rises in the held-out loss when a column is shuffled."""
    n_rows_: int
    """How many rows were learnt from."""
    history_: History
    """The losses of the first network, which are on smoothed or standardised targets."""
    notes_: dict[str, Any]
    """Empty after `fit`. Numbers, text, lists and dicts that you put in it are saved too."""
    _ensemble: Ensemble

    def __init__(
        self,
        *,
        hidden_layer_sizes: Any = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        dropout: float | None = None,
        n_members: int | None = None,
        random_state: Any = 0,
        progress: bool | None = None,
        backend: BackendChoice = "auto",
        engine: str = "auto",
        precision: str | None = None,
        n_threads: int | None = None,
    ) -> None:
        self.hidden_layer_sizes, self.dropout = hidden_layer_sizes, dropout
        self.epochs, self.batch_size, self.learning_rate = epochs, batch_size, learning_rate
        self.n_members, self.random_state, self.progress = n_members, random_state, progress
        self.backend, self.engine, self.n_threads = backend, engine, n_threads
        self.precision = precision

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn from a pandas or Polars frame, or an array, as it is.

        `groups` has a label for each row, such as its patient. Rows with one label are held out
        together, so the networks are judged on groups that they have not met.

        A call that fails leaves the estimator as it was. After Ctrl-C it has the best model so far.
        """
        recipe = Recipe(**{field.name: getattr(self, field.name) for field in fields(Recipe)})
        progress = None if self.progress is None else flag("progress", self.progress)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        where, table = self._where(), frames.table_of(X)
        if not table.n_rows:
            raise ValueError("X has no rows. Pass at least one.")
        label, y = frames.target_of(self, y, table.n_rows)
        y, fitted = self._read_targets(label, y)
        s = _weights(sample_weight, table.n_rows)
        weighted = self._weighted(y, s, fitted)
        if groups is not None:
            groups = frames.one_for_each_row("groups", on_host("groups", groups), table.n_rows)

        series = frames.find(table, table.names)
        rows, weights = chosen_rows(series, y, weighted, rng)
        groups, few = numbered(groups, rows), len(rows) < FEWEST_TO_VALIDATE
        columns = _learn_columns(table.names, series, s * (weighted > 0), few=few)
        read = [v for column, x in zip(columns, series, strict=True) for v in column.read(x)]
        variables = np.reshape(read, (len(read), table.n_rows))[:, rows]
        warn_of_ignored(columns)
        is_category = [c.has_levels for c in columns for _ in range(KINDS[c.kind])]
        targets, scaling = self._targets(y[rows], weights, fitted)

        fitted |= scaling | {"columns_": columns, "n_features_in_": len(columns), "notes_": {}}
        fitted["n_rows_"] = int(np.count_nonzero(weighted))
        if table.named:
            fitted["feature_names_in_"] = np.array(table.names, object)
        given = Rows(variables, is_category, targets, weights, groups)
        training = Training(given, recipe, where, rng)
        try:
            training.run(progress)
        except KeyboardInterrupt:
            self._keep(training, fitted, rng)
            raise
        self._keep(training, fitted, rng)
        return self

    def save(self, path: FilePath) -> None:
        """Write the model and its preprocessing to one file, which `xpmlp.load` reads.

        If this fails or is killed, a file that was already there is left whole.
        """
        check_is_fitted(self)
        saving.write(self, path)

    @classmethod
    def _read(cls, file: ModelFile, formulas: Formulas) -> Self:
        return saving.read(cls, file)  # type: ignore[no-any-return]

    @abstractmethod
    def _read_targets(self, label: str, y: Array) -> tuple[Array, dict[str, Any]]:
        """The targets as numbers, and the attributes that turn those back."""

    @abstractmethod
    def _targets(
        self, y: Array, s: Array, fitted: dict[str, Any]
    ) -> tuple[Targets, dict[str, Any]]:
        """What the networks learn, and the attributes that turn that back."""

    def _weighted(self, y: Array, s: Array, fitted: dict[str, Any]) -> Array:
        """The weights to train with, from the sample weights `s`."""
        return s

    def _from_held_out(self, held_out: HeldOut) -> dict[str, Any]:
        """Any further attributes that rows give, if some were held out."""
        return {}

    def _keep(self, training: Training, fitted: dict[str, Any], rng: np.random.Generator) -> None:
        """Take on the networks as they now are, unless none has finished an epoch."""
        if not any(m.history for m in training.members if m.fold == 0):
            return
        with interrupts_held():  # Ctrl-C now would throw the training away.
            held_out, widths = HeldOut(training), [KINDS[c.kind] for c in fitted["columns_"]]
            fitted["feature_importances_"] = held_out.importances(widths, rng)
            fitted["history_"] = History(**attributes(held_out.history, saving.HISTORY))
            fitted |= self._from_held_out(held_out) if training.folds.validated else {}
            for name in "feature_names_in_", *saving.NEWER_FITTED:
                self.__dict__.pop(name, None)
            self.__dict__.update(fitted, _ensemble=held_out.ensemble())

    def _outputs(self, x: Any) -> Array:
        check_is_fitted(self)
        table = frames.table_of(x)
        if not (table.named and hasattr(self, "feature_names_in_")):
            if len(table.names) != self.n_features_in_:
                raise ValueError(
                    f"X has {len(table.names)} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input. Pass the columns that fit was "
                    "given, in the same order."
                )
            table = table._replace(names=[column.name for column in self.columns_])
        used = [column for column in self.columns_ if column.kind != "ignored"]
        surprises = Surprises(used)
        read = surprises.read(frames.find(table, [column.name for column in used]))
        surprises.warn()
        return self._ensemble.outputs(np.reshape(read, (len(read), table.n_rows)), self._where())

    def _where(self) -> Where:
        backend = get_backend(self.backend)
        check_launcher(backend, self.engine, self.n_threads, self.precision, "float32")
        return {"backend": backend} | {
            name: vars(self)[name] for name in ("engine", "precision", "n_threads")
        }

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_ensemble")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _weights(s: Any, n_rows: int) -> Array:
    if s is None:
        return np.ones(n_rows)
    s = np.full(n_rows, s) if np.isscalar(s) else on_host("sample_weight", s)
    return checks.sample_weights(s, "sample_weight", n_rows)[:, 0]


def _learn_columns(names: list[str], series: list[Any], s: Array, *, few: bool) -> list[Column]:
    """Where rows are few, one that weighs twice the lightest is as good as met twice."""
    rows = np.flatnonzero(s)
    times = s[rows] / max(s[rows].min(), 1e-12 * s.max()) if few else np.ones(len(rows))
    return [learn_column(name, x.iloc[rows], times) for name, x in zip(names, series, strict=True)]
