"""Adding rows up by their ids, which the Array API lacks. It is the transpose of `take`."""

import math
import operator

import numpy as np

from xpmlp.arrays import Array, Namespace


def segment_sum(values: Array, ids: Array, n_segments: int, *, xp: Namespace) -> Array:
    """Row `i` of the result is the sum of the `values` whose id is `i`.

    It is the gradient of `xp.take(table, ids, axis=0)` for the table. `ids` are integers of any
    shape, with which the shape of `values` begins. An id that is not in `range(n_segments)` adds
    to no row. Terms are added in a fixed order, so every run gives the same bits.

    >>> segment_sum(np.array([[1.0], [2.0], [4.0]]), np.array([2, 0, 2]), 3, xp=np).tolist()
    [[2.0], [0.0], [5.0]]
    """
    n_segments = operator.index(n_segments)
    if not xp.isdtype(values.dtype, "real floating") or not xp.isdtype(ids.dtype, "integral"):
        raise TypeError(
            f"segment_sum adds floats by integer ids, but got values of {values.dtype} and ids of "
            f"{ids.dtype}. Convert them with xp.astype."
        )
    if tuple(values.shape[: ids.ndim]) != tuple(ids.shape) or n_segments < 1:
        raise ValueError(
            f"segment_sum got values of shape {values.shape}, ids of shape {ids.shape} and "
            f"n_segments={n_segments}. Pass an id for each row of values, and at least 1 segment."
        )
    if hasattr(xp, "xpmlp_segment_sum"):  # The compiler's namespace.
        return xp.xpmlp_segment_sum(values, ids, n_segments)
    rest, ids = values.shape[ids.ndim :], xp.reshape(xp.astype(ids, xp.int64), (-1,))
    rows = xp.reshape(values, (ids.shape[0], math.prod(rest)))
    add_up = _in_turn if isinstance(rows, np.ndarray) else _by_sorting
    return xp.reshape(add_up(rows, ids, n_segments, xp), (n_segments, *rest))


def _in_turn(rows: Array, ids: Array, n_segments: int, xp: Namespace) -> Array:
    """NumPy adds entries of a vector ten times as fast as rows of a matrix."""
    kept, width = (ids >= 0) & (ids < n_segments), rows.shape[1]
    totals, places = np.zeros(n_segments * width, rows.dtype), ids[kept, None] * width
    np.add.at(totals, (places + np.arange(width)).ravel(), rows[kept].ravel())
    return totals


def _by_sorting(rows: Array, ids: Array, n_segments: int, xp: Namespace) -> Array:
    """A GPU's scattered additions come in any order. Here each segment is summed as a tree."""
    device = getattr(rows, "device", None)
    if not ids.shape[0]:
        return xp.zeros((n_segments, rows.shape[1]), dtype=rows.dtype, device=device)
    order = xp.argsort(ids, stable=True)
    ids, rows = xp.take(ids, order), xp.take(rows, order, axis=0)
    # After each round, a row holds the sum of twice as many of its segment, up to itself.
    for gap in (2**i for i in range((ids.shape[0] - 1).bit_length())):
        earlier = xp.where((ids[gap:] == ids[:-gap])[:, None], rows[:-gap, :], 0.0)
        rows = xp.concat([rows[:gap, :], rows[gap:, :] + earlier])
    wanted = xp.arange(n_segments, dtype=ids.dtype, device=device)
    last = xp.searchsorted(ids, wanted, side="right") - 1  # -1 is the last row, whose id is larger.
    return xp.where((xp.take(ids, last) == wanted)[:, None], xp.take(rows, last, axis=0), 0.0)
