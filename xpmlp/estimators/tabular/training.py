"""From a table's variables and targets to an ensemble: encode, train, blend."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.engines import Launcher
from xpmlp.estimators.inputs import placed
from xpmlp.estimators.tabular import blend
from xpmlp.estimators.tabular.designs import Design, n_variables
from xpmlp.estimators.tabular.encoding import learn_encoding
from xpmlp.estimators.tabular.ensemble import Ensemble, Family
from xpmlp.estimators.tabular.folds import in_folds
from xpmlp.estimators.tabular.members import Member
from xpmlp.estimators.tabular.recipe import Recipe
from xpmlp.machine import memory_bytes
from xpmlp.training.progress_bar import progress_bar
from xpmlp.training.side_by_side import side_by_side

MOST_MEANS = 8


class Targets(NamedTuple):
    y: Array
    """A column of class numbers, or of standardised values."""
    soft: Array
    """What the networks are trained to give, of shape (rows, outputs)."""
    offset: Array
    """The best z for a row of which nothing is known."""
    output: str


@dataclass
class Training:
    """Rows come in a random order, with weights `s` that have a mean of 1."""

    variables: Array
    is_category: list[bool]
    targets: Targets
    s: Array
    recipe: Recipe
    launcher: Launcher
    rng: np.random.Generator
    members: list[list[Member]] = field(default_factory=list)
    """The networks of each design, one for each fold."""

    def run(self, progress: bool | None) -> None:
        self._folds = in_folds(self.targets.y[:, 0], *self.recipe.folds(len(self.s)))
        self._encode()
        self.members = list(self._families())
        # Fold by fold, so that a fit that is cut short has some of every design.
        queue = [member for fold in zip(*self.members, strict=True) for member in fold]
        epochs = sum(member.config.epochs for member in queue)
        with progress_bar(epochs, progress) as show:
            side_by_side([member.train for member in queue], self.launcher, show)

    def ensemble(self) -> Ensemble | None:
        """An ensemble of the networks as they now are, or None if none has begun training."""
        begun = [members for members in self.members if members[0].best]
        if not begun:
            return None
        shares = zip(begun, self._shares(begun), strict=True)
        families = [_family(members, float(share)) for members, share in shares if share]
        return Ensemble(self._encoding, families, self.targets.offset)

    def _encode(self) -> None:
        """`_x` has the inputs of the folds' rows."""
        summary, rows = _standardised(self.targets.soft, self.s), self._folds.rows
        self._encoding = learn_encoding(self.variables, self.is_category, summary, self.s)
        self._check_fits()
        self._x = self._encoding.inputs(self.variables, rows)
        self._encoding.hide_own_targets(self._x, self.variables, rows, summary, self.s)

    def _families(self) -> Iterator[list[Member]]:
        # Numbered afresh, so that variables that give no input get no units.
        sources = np.unique(self._encoding.sources, return_inverse=True)[1]
        n_coarse = self._encoding.n_coarse
        answers = {"y": self.targets.soft[self._folds.rows]}
        if (self.s != self.s[0]).any():
            answers["sample_weight"] = self.s[self._folds.rows, None].astype(np.float32)
        coarse, fine = (
            placed({"x": np.ascontiguousarray(x), **answers}, self.launcher.backend)
            for x in (self._x[:, :n_coarse], self._x)
        )
        for design in self.recipe.designs(n_variables(sources)):
            seen = (sources, fine) if design.fine else (sources[:n_coarse], coarse)
            yield list(self._members(design, *seen))

    def _members(self, design: Design, sources: Array, data: Arrays) -> Iterator[Member]:
        folds = self._folds
        architecture = design.architecture(sources, len(self.targets.offset), self.targets.output)
        # The same for every fold, so that they share one compiled plan.
        config = self.recipe.config(design, folds.most_outside)
        for fold in range(len(folds)):
            training = _sliced(data, folds.outside(fold))
            validation = _sliced(data, folds.inside(fold)) if folds.validated else None
            seed = int(self.rng.integers(2**63))
            yield Member(design, architecture, sources, config, training, validation, seed)

    def _shares(self, begun: list[list[Member]]) -> Array:
        """Fitted on the folds for which every design has a network."""
        if not self._folds.validated:
            return np.full(len(begun), 1 / len(begun))
        folds = [k for k, fold in enumerate(zip(*begun, strict=True)) if all(m.best for m in fold)]
        outputs = [np.concatenate([self._held_out(ms[k], k) for k in folds]) for ms in begun]
        rows = np.concatenate([self._folds.rows[self._folds.inside(k)] for k in folds])
        network, y, s = begun[0][0].architecture.network(), self.targets.y[rows], self.s[rows, None]
        return blend.shares(network, np.stack(outputs), self.targets.offset, y, s)

    def _held_out(self, member: Member, fold: int) -> Array:
        return _family([member]).outputs(self._x[self._folds.inside(fold)], self.launcher)

    def _check_fits(self) -> None:
        width = len(self._encoding.centre) + self._encoding.n_coarse + 3 * len(self.targets.offset)
        if (needed := 4 * len(self._folds.rows) * width) > memory_bytes():
            raise MemoryError(
                f"Encoding {len(self.s):,} rows needs about {needed / 2**30:,.1f} GiB, but this "
                f"process may use {memory_bytes() / 2**30:,.1f} GiB. Pass fewer rows or columns."
            )


def _family(members: list[Member], share: float = 1.0) -> Family:
    return Family(members[0].architecture, [m.best for m in members if m.best], share)


def _sliced(data: Arrays, rows: slice) -> Arrays:
    return {name: array[rows, :] for name, array in data.items()}


def _standardised(soft: Array, s: Array) -> Array:
    """The columns to take means of: one for two classes, and the commonest of many."""
    means = s @ soft / len(s)
    chosen = np.argsort(-means, kind="stable")[: 1 if len(means) <= 2 else MOST_MEANS]
    y = soft[:, chosen] - means[chosen]
    return y / max(np.sqrt((s @ y**2).sum() / len(s)), 1e-12)
