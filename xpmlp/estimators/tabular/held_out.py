"""What the held-out rows tell: each family's share, the errors, and the columns that matter."""

import numpy as np

from xpmlp.arrays import Array
from xpmlp.estimators.tabular import blend
from xpmlp.estimators.tabular.designs import as_plain
from xpmlp.estimators.tabular.ensemble import ROWS_AT_ONCE, Ensemble, Family, mean_z, without_output
from xpmlp.estimators.tabular.importances import Part, importances, n_sampled
from xpmlp.estimators.tabular.training import Member, Training
from xpmlp.model.mlp import MLP


class HeldOut:
    """The networks of a `Training` as they now are, on the folds that every design has begun.

    If the rows were too few to hold any out, those of training stand in, and shares are even.
    """

    def __init__(self, training: Training) -> None:
        self._training, folds, targets = training, training.folds, training.rows.targets
        by_design = [[m for m in training.members if m.design is x] for x in training.designs]
        begun = [_leading(members) for members in by_design if members[0].history]
        self.history, self._families = begun[0][0].history, list(map(_family, begun))
        self._network = self._families[0].architecture.network()
        n_folds = min(map(len, begun))
        # Each fold's rows end at one of these places in `x`.
        self._ends = folds.edges[1 : n_folds + 1] if folds.validated else [folds.n_rows]
        rows = folds.rows[: self._ends[-1]]
        self._y, self._s, self._offset = targets.y[rows], training.rows.s[rows], targets.offset
        self._outputs = np.stack([self._z(family.members) for family in self._families])
        self._shares = np.full(len(begun), 1 / len(begun))
        if folds.validated:
            given = self._outputs, self._offset, self._y, self._s[:, None]
            self._shares = blend.shares(self._network, *given)
        for family, share in zip(self._families, self._shares.tolist(), strict=True):
            family.share = share

    def ensemble(self) -> Ensemble:
        families = [family for family in self._families if family.share]
        return Ensemble(self._training.encoding, families, self._offset)

    def answers(self) -> tuple[Array, Array]:
        """The blend's z and the targets, of rows that each come as often as their weight says."""
        rows = self._by_weight(len(self._s))
        leads = np.tensordot(self._shares, self._outputs[:, rows] - self._offset, 1)
        return self._offset + leads, self._y[rows]

    def importances(self, widths: list[int], rng: np.random.Generator) -> Array:
        """The importance of each column. `widths` has the number of variables that each gives."""
        if not np.ptp(self._y):
            return np.zeros(len(widths))
        rows = self._by_weight(n_sampled(len(self._s), len(widths)))
        folds = np.searchsorted(self._ends, rows, "right")
        parts = [
            Part(family.members[fold], family.share, np.flatnonzero(folds == fold))
            for family in self.ensemble().families
            for fold in np.unique(folds)
        ]
        columns: Array = np.searchsorted(
            np.cumsum(widths), self._training.encoding.sources, "right"
        )
        order = np.argsort(columns, kind="stable")
        inputs = np.split(order, np.searchsorted(columns[order], np.arange(1, len(widths))))
        y, x = self._y[rows], self._training.x[rows]

        def loss(z: Array) -> float:
            return blend.loss_and_slope(self._network, z, y, None)[0]

        return importances(parts, x, inputs, self._offset, loss, rng)

    def _z(self, nets: list[MLP]) -> Array:
        """For each row, the z of that one of `nets` which was not trained on it."""
        x, where = self._training.x, self._training.where
        pieces = [
            mean_z([net], x[i : min(i + ROWS_AT_ONCE, end)], where)
            for net, start, end in zip(nets, [0, *self._ends], self._ends, strict=False)
            for i in range(start, end, ROWS_AT_ONCE)
        ]
        return np.concatenate(pieces)

    def _by_weight(self, n: int) -> Array:
        """The numbers of `n` held-out rows, each as often as its weight says, and not at random."""
        sums = np.cumsum(self._s)
        return np.searchsorted(sums, (np.arange(n) + 0.5) / n * sums[-1])


def _leading(members: list[Member]) -> list[Member]:
    """The members before the first that has not begun."""
    return members[: next((i for i, m in enumerate(members) if not m.history), None)]


def _family(members: list[Member]) -> Family:
    plain = [as_plain(member.net) for member in members]
    return Family(plain[0][0], [without_output(*pair) for pair in plain], 1.0)
