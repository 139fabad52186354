"""From each variable of a table to the inputs of a network.

A number gives its scaled value and its rank. A category gives an indicator for each of its common
levels. Either may also give the mean target of each distinct value, which is all that a rare level
gets. These are the *coarse* inputs. The *fine* ones are ramps between a number's quantiles, which
let a network bend anywhere (Gorishniy et al., 2022).
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields

import numpy as np

from xpmlp.arrays import Array

MOST_BINS, BINS_IN_ALL, FEWEST_ROWS_A_BIN = 32, 512, 8
MOST_INDICATORS, INDICATORS_IN_ALL = 64, 1024
RANK_KNOTS = 256
MEANS_FOLDS, MEANS_PRIOR = 10, 5.0
"""A value's mean is drawn towards the overall mean, as if by this many more rows."""
RAMP_SCALE = 0.4
"""Small ramps are learnt after the coarse inputs, so a network bends only where it must."""
ROWS_AT_ONCE = 4096


def _none() -> Array:
    return np.empty(0)


@dataclass
class Code:
    """How one variable is encoded. A part whose arrays are empty gives no inputs."""

    scaling: Array = field(default_factory=_none)
    """The centre and the spread."""
    knots: Array = field(default_factory=_none)
    ranks: Array = field(default_factory=_none)
    """The variable's rank at each of the knots."""
    edges: Array = field(default_factory=_none)
    """The edges of the ramps that make its fine inputs."""
    marked: Array = field(default_factory=_none)
    """The values that have an indicator. NaN among them stands for a missing value."""
    keys: Array = field(default_factory=_none)
    means: Array = field(default_factory=_none)
    """For each of the keys, a row of mean targets."""

    @property
    def widths(self) -> tuple[int, int]:
        """How many coarse inputs it gives, and how many fine."""
        coarse = bool(self.scaling.size) + bool(self.knots.size) + len(self.marked)
        return coarse + self.n_means, max(len(self.edges) - 1, 0)

    @property
    def n_means(self) -> int:
        return int(self.means.shape[1]) if self.keys.size else 0

    def coarse(self, v: Array) -> Iterator[Array]:
        """Blocks with a row for each input. What is unknown is NaN."""
        if self.scaling.size:
            z = np.clip((v / 2 - self.scaling[0] / 2) / (self.scaling[1] / 2), -1e6, 1e6)
            yield z[None] / np.sqrt(1 + (z / 3) ** 2)  # Like z near 0, and never beyond ±3.
        if self.knots.size:
            yield np.interp(v[None], self.knots, self.ranks)
        if self.marked.size:
            marked = self.marked[:, None]
            yield np.where(np.isnan(marked), np.isnan(v), np.where(np.isnan(v), v, v == marked))
        if self.keys.size:
            places = np.searchsorted(self.keys, v).clip(max=len(self.keys) - 1)
            yield np.where(self.keys[places] == v, self.means[places].T, np.nan)

    def fine(self, v: Array) -> Array:
        low, high = self.edges[:-1, None] / 2, self.edges[1:, None] / 2  # Halves cannot overflow.
        return np.clip((v / 2 - low) / (high - low), 0, 1) * (2 / np.sqrt(max(len(low), 1)))

    def arrays(self) -> dict[str, Array]:
        return {part.name: getattr(self, part.name) for part in fields(self)}


@dataclass
class Encoding:
    codes: list[Code]
    centre: Array
    """Each input's mean in training. It is taken off, and stands in for what is unknown."""
    ramp_scale: float = 1.0
    """Multiplies the fine inputs."""

    @property
    def n_coarse(self) -> int:
        return sum(code.widths[0] for code in self.codes) or 1

    @property
    def sources(self) -> Array:
        """The variable that each input comes from."""
        widths = np.array([code.widths for code in self.codes], int).reshape(-1, 2).T
        found = np.repeat(np.tile(np.arange(len(self.codes)), 2), widths.ravel())
        return found if len(found) else np.zeros(1, int)

    def inputs(self, variables: Array, rows: Array) -> Array:
        """For these rows, the coarse inputs and then the fine. `variables` has one a row."""
        x = np.empty((len(rows), len(self.centre)), np.float32)
        for start in range(0, len(rows), ROWS_AT_ONCE):
            piece = slice(start, start + ROWS_AT_ONCE)
            block = _uncentred(self.codes, variables[:, rows[piece]]) - self.centre[:, None]
            x[piece] = np.where(np.isnan(block), 0, block).T
        x[:, self.n_coarse :] *= self.ramp_scale
        return x

    def hide_own_targets(
        self, x: Array, variables: Array, rows: Array, y: Array, s: Array, groups: Array = None
    ) -> None:
        """Write into `x` means that leave out a row's own fold: a network would trust those."""
        ends = np.cumsum([code.widths[0] for code in self.codes], dtype=int)
        folds = np.arange(variables.shape[1]) * MEANS_FOLDS // variables.shape[1]
        folds = folds if groups is None else groups % MEANS_FOLDS
        for code, v, end in zip(self.codes, variables, ends, strict=True):
            if code.keys.size:
                inputs, means = slice(end - code.n_means, end), np.zeros((len(v), code.n_means))
                for fold in range(MEANS_FOLDS):
                    own = folds == fold
                    *_, found = Code(**_means(v[~own], y[~own], s[~own])).coarse(v[own])
                    means[own] = np.nan_to_num(found.T - self.centre[inputs])
                x[:, inputs] = means[rows]


def learn_encoding(variables: Array, is_category: list[bool], y: Array, s: Array) -> Encoding:
    """Rows are in a random order. `y` has a few standardised columns, and `s` a mean of 1."""
    n_rows, n_categories = variables.shape[1], sum(is_category)
    n_numbers = max(len(variables) - n_categories, 1)
    n_bins = min(MOST_BINS, BINS_IN_ALL // n_numbers, n_rows // FEWEST_ROWS_A_BIN)
    n_marks = min(MOST_INDICATORS, max(INDICATORS_IN_ALL // max(n_categories, 1), 4))
    codes = [
        _category(v, n_marks, y, s) if category else _number(v, n_bins, y, s)
        for v, category in zip(variables, is_category, strict=True)
    ]
    sample = _uncentred(codes, variables[:, :ROWS_AT_ONCE])
    known = ~np.isnan(sample)
    centre = np.where(known, sample, 0).sum(axis=1) / known.sum(axis=1).clip(min=1)
    return Encoding(codes, centre, RAMP_SCALE)


def _uncentred(codes: list[Code], variables: Array) -> Array:
    pairs = list(zip(codes, variables, strict=True))
    with np.errstate(all="ignore"):
        blocks = [block for code, v in pairs for block in code.coarse(v)]
        blocks += [code.fine(v) for code, v in pairs if code.edges.size]
    # A network needs an input, even if the table has none to give.
    return np.concatenate(blocks or [np.zeros((1, variables.shape[1]))], dtype=np.float32)


def _number(v: Array, n_bins: int, y: Array, s: Array) -> Code:
    known = np.sort(v[~np.isnan(v)])
    values, counts = np.unique(known, return_counts=True)
    parts = {"marked": np.array([np.nan] * (len(known) < len(v)))}
    if len(values) > 1:
        parts["scaling"] = _scaling(known)
    if len(values) > 2:
        ranks = (np.cumsum(counts) - counts / 2) / len(known)
        knots = _quantiles(ranks, RANK_KNOTS)
        parts |= {"knots": values[knots], "ranks": np.sqrt(12) * (ranks[knots] - 0.5)}
        if n_bins > 1:
            parts["edges"] = values[_quantiles(ranks, n_bins)]
    # Values that recur, such as prices or tax thresholds, may each mean something of its own.
    if MOST_BINS < len(values) < len(v) / 10:
        parts |= _means(v, y, s)
    return Code(**parts)


def _category(v: Array, n_marks: int, y: Array, s: Array) -> Code:
    """Levels are numbered from the commonest."""
    n_levels = int(np.nanmax(v)) + 1
    marked = np.append(np.arange(min(n_levels, n_marks)), [np.nan] * bool(np.isnan(v).any()))
    return Code(marked=marked, **(_means(v, y, s) if n_levels > min(n_marks, 8) else {}))


def _scaling(known: Array) -> Array:
    """The mean and deviation of sorted values, with the furthest 1% brought in."""
    low, high = known[len(known) // 200], known[-1 - len(known) // 200]
    tamed = known.clip(low, high) if low < high else known
    size = np.abs(tamed).max()
    return np.array([(tamed / size).mean() * size, max((tamed / size).std() * size, 1e-300)])


def _quantiles(ranks: Array, count: int) -> Array:
    """The places of the values that cut the rows into `count` equal parts, or of all if few."""
    if len(ranks) <= count + 1:
        return np.arange(len(ranks))
    return np.unique(np.searchsorted(ranks, np.linspace(0, 1, count + 1)).clip(max=len(ranks) - 1))


def _means(v: Array, y: Array, s: Array) -> dict[str, Array]:
    known = ~np.isnan(v)
    # With a key that nothing equals, there is always one.
    keys, places = np.unique(v[known] if known.any() else [-1e308], return_inverse=True)
    places, y, s = places[: known.sum()], y[known], s[known]
    totals = np.stack([np.bincount(places, s * target, len(keys)) for target in y.T], axis=1)
    weights = np.bincount(places, s, len(keys))[:, None]
    return {"keys": keys, "means": 2 * totals / (weights + MEANS_PRIOR)}
