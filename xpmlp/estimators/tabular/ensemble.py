"""From a table's variables and targets to a blend of networks."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.engines import Launcher
from xpmlp.estimators.inputs import placed
from xpmlp.estimators.tabular import blend
from xpmlp.estimators.tabular.encoding import Encoding, learn_encoding
from xpmlp.estimators.tabular.members import Family, Member, train_all
from xpmlp.estimators.tabular.recipe import Recipe
from xpmlp.machine import memory_bytes
from xpmlp.training.progress import progress_bar

ROWS_AT_ONCE = 2**14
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
class Ensemble:
    encoding: Encoding
    families: list[Family]
    offset: Array

    def outputs(self, variables: Array, launcher: Launcher) -> Array:
        """The blended z, in float64."""
        z = np.tile(self.offset, (variables.shape[1], 1))
        for start in range(0, len(z), ROWS_AT_ONCE):
            rows = np.arange(start, min(start + ROWS_AT_ONCE, len(z)))
            x = self.encoding.inputs(variables, rows)
            for family in self.families:
                z[rows] += family.share * (family.outputs(x, launcher) - self.offset)
        return z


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
    validated: bool
    """Otherwise the rows are too few to spare any."""
    members: dict[int, list[Member]] = field(default_factory=dict)
    """Those of each design, one for each fold."""

    def run(self, progress: bool | None) -> None:
        summary = _standardised(self.targets.soft, self.s)
        self._encoding = learn_encoding(self.variables, self.is_category, summary, self.s)
        n_folds, n_members = self.recipe.folds(len(self.s))
        self._rows, self._edges = self._in_folds(n_folds, n_members)
        self._check_fits()
        self._x = self._encoding.inputs(self.variables, self._rows)
        self._encoding.hide_own_targets(self._x, self.variables, self._rows, summary, self.s)
        self.members = dict(enumerate(self._members(n_members)))
        # Fold by fold, so that a fit that is cut short has some of every design.
        queue = [member for fold in zip(*self.members.values(), strict=True) for member in fold]
        epochs = sum(member.descent.epochs_in_schedule for member in queue)
        with progress_bar(epochs, progress) as show:
            train_all(queue, self.launcher, show)

    def ensemble(self) -> Ensemble | None:
        """Of the networks as they now are, if any has begun."""
        begun = [members for members in self.members.values() if members[0].best]
        if not begun:
            return None
        families = [Family(ms[0].architecture, [m.best for m in ms if m.best]) for ms in begun]
        for family, share in zip(families, self._shares(begun), strict=True):
            family.share = float(share)
        useful = [family for family in families if family.share]
        return Ensemble(self._encoding, useful, self.targets.offset)

    def _in_folds(self, n_folds: int, n_members: int) -> tuple[Array, Array]:
        """The rows, fold after fold, and where each fold begins. Each has its share of any target.

        The first folds are repeated at the end, so the rows outside one are a slice, not a copy.
        """
        n_rows = len(self.s)
        if not self.validated:
            return np.arange(n_rows), np.zeros(n_members + 1, int)
        by_target = np.argsort(self.targets.y[:, 0], kind="stable")
        folds = [np.sort(by_target[fold::n_folds]) for fold in range(n_folds)]
        edges = np.cumsum([0, *map(len, folds[:n_members])])
        return np.concatenate([*folds, *folds[: n_members - 1]]), edges

    def _members(self, n_members: int) -> Iterator[list[Member]]:
        backend, targets, rows = self.launcher.backend, self.targets, self._rows
        sources, n_coarse = self._encoding.sources, self._encoding.n_coarse
        common = {"y": targets.soft[rows]}
        if (self.s != self.s[0]).any():
            common["sample_weight"] = self.s[rows, None].astype(np.float32)
        coarse = np.ascontiguousarray(self._x[:, :n_coarse])
        data = [placed({"x": x, **common}, backend) for x in (coarse, self._x)]
        # Variables that give no input get no units.
        sources = np.unique(sources, return_inverse=True)[1]
        for design in self.recipe.designs(int(sources.max()) + 1):
            own = sources if design.fine else sources[:n_coarse]
            architecture = design.architecture(own, len(targets.offset), targets.output)
            members = []
            for begin, end in zip(self._edges[:n_members], self._edges[1:], strict=True):
                training = _sliced(data[design.fine], end, begin + len(self.s))
                validation = _sliced(data[design.fine], begin, end) if self.validated else None
                # The same for every fold, whose sizes may differ by a row: they share one plan.
                descent = self.recipe.descent(design, len(self.s) - int(self._edges[1]) + 1)
                seed = int(self.rng.integers(2**63))
                members.append(
                    Member(design, architecture, own, descent, training, validation, seed)
                )
            yield members

    def _shares(self, begun: list[list[Member]]) -> Array:
        if not self.validated:
            return np.full(len(begun), 1 / len(begun))
        folds = [k for k, fold in enumerate(zip(*begun, strict=True)) if all(m.best for m in fold)]
        spans = [slice(self._edges[k], self._edges[k + 1]) for k in folds]

        def held_out(members: list[Member]) -> Array:
            alone = (Family(members[k].architecture, [members[k].best or {}]) for k in folds)
            pairs = zip(alone, spans, strict=True)
            return np.concatenate(
                [one.outputs(self._x[span], self.launcher) for one, span in pairs]
            )

        rows = np.concatenate([self._rows[span] for span in spans])
        outputs, network = np.stack([*map(held_out, begun)]), begun[0][0].architecture.network()
        y, s = self.targets.y[rows], self.s[rows, None]
        return blend.shares(network, outputs, self.targets.offset, y, s)

    def _check_fits(self) -> None:
        width = len(self._encoding.centre) + self._encoding.n_coarse + 3 * len(self.targets.offset)
        if (needed := 4 * len(self._rows) * width) > memory_bytes():
            raise MemoryError(
                f"Encoding {len(self.s):,} rows needs about {needed / 2**30:,.1f} GiB, but this "
                f"process may use {memory_bytes() / 2**30:,.1f} GiB. Pass fewer rows or columns."
            )


def _sliced(data: Arrays, start: int, stop: int) -> Arrays:
    return {name: array[int(start) : int(stop), :] for name, array in data.items()}


def _standardised(soft: Array, s: Array) -> Array:
    """The columns to take means of: one for two classes, and the commonest of many."""
    means = s @ soft / len(s)
    chosen = np.argsort(-means, kind="stable")[: 1 if len(means) <= 2 else MOST_MEANS]
    y = soft[:, chosen] - means[chosen]
    return y / max(np.sqrt((s @ y**2).sum() / len(s)), 1e-12)
