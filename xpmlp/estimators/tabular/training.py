"""From a table's variables and targets to trained networks: encode, fold, and `fit_many`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpmlp.arrays import Array
from xpmlp.estimators.tabular.designs import Design, n_variables
from xpmlp.estimators.tabular.encoding import learn_encoding
from xpmlp.estimators.tabular.ensemble import Where
from xpmlp.estimators.tabular.folds import in_folds
from xpmlp.estimators.tabular.optimizer import ScheduleFree
from xpmlp.estimators.tabular.recipe import WARM_UP, Recipe, is_hopeless
from xpmlp.machine import memory_bytes
from xpmlp.maths.schedules import WarmUp
from xpmlp.model.many import fit_many
from xpmlp.model.mlp import MLP
from xpmlp.training.history import History
from xpmlp.training.state import DivergenceError

MOST_MEANS = 8


class Targets(NamedTuple):
    y: Array
    """A column of class numbers, or of standardised values."""
    soft: Array
    """What the networks are trained to give, of shape (rows, outputs)."""
    offset: Array
    """The best z for a row of which nothing is known."""
    output: str


class Rows(NamedTuple):
    """What is learnt from. The rows are in a random order."""

    variables: Array
    is_category: list[bool]
    targets: Targets
    s: Array
    """Weights, with a mean of 1."""
    groups: Array | None
    """Each row's group. They are numbered from 0, as they are met."""


@dataclass
class Member:
    """One network of the ensemble. Once it has a history, it holds the best that it has been."""

    design: Design
    fold: int
    net: MLP
    epochs: int
    history: History | None = None

    def after_epoch(self, net: MLP, history: History) -> bool:
        self.history = history
        return is_hopeless(history.validation_loss, self.epochs)


class Training:
    """A network for each design and fold, and the inputs `x` of the folds' rows."""

    def __init__(self, rows: Rows, recipe: Recipe, where: Where, rng: np.random.Generator) -> None:
        self.rows, self.where = rows, where
        self.folds = in_folds(rows.targets.y[:, 0], rows.groups, *recipe.folds(len(rows.s)))
        self._encode()
        n_rows = self.folds.most_outside
        self._epochs, self._batch_size = recipe.length(n_rows)
        # Numbered afresh, so that variables that give no input get no units.
        sources = np.unique(self.encoding.sources, return_inverse=True)[1]
        self.designs = recipe.designs(n_rows, n_variables(sources), validated=self.folds.validated)
        # Fold by fold, so that a fit that is cut short has some of every design.
        self.members = [
            Member(design, fold, self._net(design, sources, rng), self._epochs)
            for fold in range(len(self.folds))
            for design in self.designs
        ]

    def run(self, progress: bool | None) -> None:
        members, folds, s = self.members, self.folds, self.rows.s
        designs, places = [m.design for m in members], np.arange(len(self.x))
        held_out = [places[folds.inside(m.fold)] for m in members] if folds.validated else None
        histories = fit_many(
            [m.net for m in members],
            self.x,
            self.rows.targets.soft[folds.rows],
            sample_weight=s[folds.rows] if (s != s[0]).any() else None,
            rows=[places[folds.outside(m.fold)] for m in members],
            validation_rows=held_out,
            optimizer=[ScheduleFree(x.learning_rate, x.weight_decay) for x in designs],
            schedule=WarmUp(WARM_UP * self._epochs),
            epochs=self._epochs,
            batch_size=self._batch_size,
            patience=held_out and self._epochs,  # It only keeps the best epoch.
            callbacks=[[m.after_epoch] for m in members],
            progress=progress,
        )
        if diverged := [history for history in histories if history.diverged]:
            raise DivergenceError(f"a loss was not finite in epoch {len(diverged[0].loss) + 1}")

    def _encode(self) -> None:
        variables, is_category, targets, s, groups = self.rows
        summary, rows = _standardised(targets.soft, s), self.folds.rows
        self.encoding = learn_encoding(variables, is_category, summary, s)
        self._check_fits()
        self.x = self.encoding.inputs(variables, rows)
        self.encoding.hide_own_targets(self.x, variables, rows, summary, s, groups)

    def _net(self, design: Design, sources: Array, rng: np.random.Generator) -> MLP:
        read, targets = (
            sources if design.hidden else sources[: self.encoding.n_coarse],
            self.rows.targets,
        )
        options = self.where | {"seed": int(rng.integers(2**63))}
        return design.net(len(sources), read, targets.offset, targets.output, **options)

    def _check_fits(self) -> None:
        width = len(self.encoding.centre) + 3 * len(self.rows.targets.offset)
        if (needed := 5 * len(self.folds.rows) * width) > memory_bytes():
            raise MemoryError(
                f"Encoding {len(self.rows.s):,} rows needs about {needed / 2**30:,.1f} GiB, but "
                f"this process may use {memory_bytes() / 2**30:,.1f}. Pass fewer rows or columns."
            )


def _standardised(soft: Array, s: Array) -> Array:
    """The columns to take means of: one for two classes, and the commonest of many."""
    means = s @ soft / len(s)
    chosen = np.argsort(-means, kind="stable")[: 1 if len(means) <= 2 else MOST_MEANS]
    y = soft[:, chosen] - means[chosen]
    return y / max(np.sqrt((s @ y**2).sum() / len(s)), 1e-12)
