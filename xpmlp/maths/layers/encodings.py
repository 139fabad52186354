"""Layers that usually come first: they choose input columns, or spread each into many."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.exactness import exact_products
from xpmlp.maths.layers.base import Context, Layer, Shapes
from xpmlp.maths.layers.jets import Jet, back_through_elementwise, through_elementwise
from xpmlp.segments import segment_sum
from xpmlp.validation import check_field, count

MOST_IDS = 2**24
"""Ids come in a network's dtype, and float32 holds every whole number up to this."""


@dataclass(frozen=True)
class Embedding(Layer):
    """Each input is an id from 0 to `n_ids - 1`, and becomes that row of a learnt table.

    All the inputs share the table, and their rows of `width` numbers are put side by side.

    forward    y = [table[x[0]], table[x[1]], ...]
    backward   dtable[i] = the sum of the parts of dy whose id was i
    """

    n_ids: int
    width: int

    def __post_init__(self) -> None:
        vars(self).update(n_ids=count("n_ids", self.n_ids), width=count("width", self.width))
        if self.n_ids > MOST_IDS:
            raise ValueError(f"n_ids={self.n_ids} is above 2^24. Hash the ids into fewer.")

    def init(self, n_inputs: int, rng: "np.random.Generator") -> Arrays:
        return {"table": rng.normal(size=(self.n_ids, self.width))}

    def forward(self, x: Array, p: Arrays, context: Context, *, xp: Namespace) -> tuple[Array, Any]:
        is_id = (x >= 0) & (x < self.n_ids) & (x == xp.floor(x))
        ids = xp.astype(xp.where(is_id, x, 0.0), xp.int32)
        # A kernel cannot raise. It makes the row and the loss NaN, and the caller raises.
        faults = xp.sum(xp.where(is_id, xp.zeros_like(x), xp.nan), axis=1, keepdims=True)
        context.penalties.append(xp.sum(faults))
        rows = xp.take(p["table"], xp.reshape(ids, (-1,)), axis=0)
        return xp.reshape(rows, (x.shape[0], x.shape[1] * self.width)) + faults, (x, ids)

    def backward(self, dy: Array, saved: Any, p: Arrays, *, xp: Namespace) -> tuple[Array, Arrays]:
        x, ids = saved
        parts = xp.reshape(dy, (*ids.shape, self.width))
        return xp.zeros_like(x), {"table": segment_sum(parts, ids, self.n_ids, xp=xp)}

    def outline(self, n_inputs: int) -> tuple[Shapes, int]:
        return {"table": (self.n_ids, self.width)}, n_inputs * self.width


@dataclass(frozen=True)
class FourierFeatures(Layer):
    """Waves of `n_frequencies` fixed random frequencies f, normal with the deviation `scale`.

    They let a network of few inputs learn fine detail (Tancik et al., 2020).

    forward    y  = [s, c],   where s = sin(2π x @ f) and c = cos(2π x @ f)
    backward   dx = 2π (ds * c - dc * s) @ f.T
    """

    n_frequencies: int
    scale: float = 1.0
    untrained = ("frequencies",)

    def __post_init__(self) -> None:
        vars(self).update(n_frequencies=count("n_frequencies", self.n_frequencies))
        check_field(self, "scale", strict=True)

    def init(self, n_inputs: int, rng: "np.random.Generator") -> Arrays:
        return {"frequencies": rng.normal(0.0, self.scale, (n_inputs, self.n_frequencies))}

    def forward(self, x: Array, p: Arrays, context: Context, *, xp: Namespace) -> tuple[Array, Any]:
        with exact_products():  # In bfloat16, a large angle would be off by radians.
            angles = (2 * math.pi * x) @ p["frequencies"]
        s, c = xp.sin(angles), xp.cos(angles)
        return xp.concat([s, c], axis=1), (s, c)

    def backward(self, dy: Array, saved: Any, p: Arrays, *, xp: Namespace) -> tuple[Array, Arrays]:
        (s, c), n = saved, self.n_frequencies
        return 2 * math.pi * ((dy[:, :n] * c - dy[:, n:] * s) @ p["frequencies"].T), {}

    def forward_along(self, x: Jet, saved: Any, p: Arrays, *, xp: Namespace) -> Jet:
        return through_elementwise(*self._as_elementwise(x, saved, p, xp))

    def backward_along(self, dy: Jet, x: Jet, saved: Any, p: Arrays, *, xp: Namespace) -> Any:
        def back(d: Array) -> Array:
            n = self.n_frequencies
            return 2 * math.pi * ((d[:, :n] + d[:, n:]) @ p["frequencies"].T)

        dangles, extra = back_through_elementwise(dy, *self._as_elementwise(x, saved, p, xp))
        return dangles.mapped(back), None if extra is None else back(extra), {}

    def _as_elementwise(self, x: Jet, saved: Any, p: Arrays, xp: Namespace) -> tuple[Jet, Any]:
        """The jet of each output's angle, and the output's three derivatives for its angle."""
        (s, c), angles = saved, x.mapped(lambda v: (2 * math.pi * v) @ p["frequencies"])
        first, second = xp.concat([c, -s], axis=1), -xp.concat([s, c], axis=1)
        return angles.mapped(lambda v: xp.concat([v, v], axis=1)), (first, second, -first)

    def outline(self, n_inputs: int) -> tuple[Shapes, int]:
        return {"frequencies": (n_inputs, self.n_frequencies)}, 2 * self.n_frequencies


@dataclass(frozen=True)
class Columns(Layer):
    """The inputs from `start` up to `stop`, for one branch of a `Parallel`.

    forward    y  = x[:, start:stop]
    backward   dx = dy in those columns, and 0 in the rest
    """

    start: int
    stop: int

    def __post_init__(self) -> None:
        start = count("start", self.start, 0)
        vars(self).update(start=start, stop=count("stop", self.stop, start + 1))

    def forward(self, x: Array, p: Arrays, context: Context, *, xp: Namespace) -> tuple[Array, Any]:
        return x[:, self.start : self.stop], x

    def backward(self, dy: Array, x: Array, p: Arrays, *, xp: Namespace) -> tuple[Array, Arrays]:
        before = [xp.zeros_like(x[:, : self.start])] if self.start else []
        after = [xp.zeros_like(x[:, self.stop :])] if self.stop < x.shape[1] else []
        return xp.concat([*before, dy, *after], axis=1), {}

    def forward_along(self, x: Jet, saved: Any, p: Arrays, *, xp: Namespace) -> Jet:
        return x.mapped(lambda v: v[:, self.start : self.stop])

    def backward_along(self, dy: Jet, x: Jet, saved: Any, p: Arrays, *, xp: Namespace) -> Any:
        return dy.mapped(lambda d: self.backward(d, saved, p, xp=xp)[0]), None, {}

    def outline(self, n_inputs: int) -> tuple[Shapes, int]:
        if self.stop > n_inputs:
            raise ValueError(f"{self!r} has only {n_inputs} inputs. Lower its stop.")
        return {}, self.stop - self.start
