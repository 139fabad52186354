"""`xpmlp.Random`: random numbers for a step of the user's own, the same on every backend."""

import math
from typing import Any

from xpmlp.arrays import Array, Namespace
from xpmlp.backend import BackendChoice, get_backend
from xpmlp.engines.interface import Batch
from xpmlp.maths import random
from xpmlp.training.inside import IS_INSIDE, refuse_outsider
from xpmlp.training.stand_ins import positions_of
from xpmlp.validation import count, dtype_name


class Draws:
    """Arrays of random numbers. Each is a hash of the seed, a count of draws, and its place."""

    def uniform(self, shape: Any = (), dtype: Any = "float32") -> Array:
        """Numbers strictly between 0 and 1, in steps of 2⁻²³."""
        return self._drawn(shape, dtype, random.StepRandom.uniform)

    def normal(self, shape: Any = (), dtype: Any = "float32") -> Array:
        """Standard normal numbers."""
        return self._drawn(shape, dtype, random.StepRandom.normal)

    def integers(self, low: Any, high: Any, shape: Any = ()) -> Array:
        """Whole numbers from `low` up to but not including `high`, as int64. At most 2³¹ kinds."""
        if isinstance(span := high - low, int) and not 0 < span <= 2**31:
            raise ValueError(f"There are {span} integers from low to high. Pass 1 to 2^31.")

        def draw(source: random.StepRandom, matrix: tuple[Any, int]) -> Array:
            return low + ((source.xp.astype(source.words(matrix), source.xp.int64) * span) >> 32)

        return self._drawn(shape, "float32", draw)

    def _drawn(self, shape: Any, dtype: Any, draw: Any) -> Array:
        shape = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
        shape = tuple(count("shape", n) if isinstance(n, int) else n for n in shape)
        rows, width = (shape or (1,))[0], math.prod(shape[1:])
        xp, seed, number, batch = self._next()
        source = random.StepRandom(xp, seed, number, positions_of(rows, batch, seed.device, xp))
        source.dtype = dtype_name(dtype)
        return xp.reshape(draw(source, (rows, width)), shape)

    def _next(self) -> tuple[Namespace, Array, Array, Any]:
        """The namespace, the seed, the number of this draw, and any batch that is being traced."""
        raise NotImplementedError


class Random(Draws):
    """A generator that a compiled function can take as an argument.

    One seed draws the same everywhere. Outside such a function, its arrays are those of `backend`.

    >>> Random(0).integers(0, 10, (2, 3)).shape
    (2, 3)
    """

    def __init__(self, seed: int, backend: BackendChoice = "numpy") -> None:
        seed = count("seed", seed, 0)
        # Hashed, so that no draw is a model's dropout mask under another name.
        self._seed, self._count = int(random.hash32(random.hash32(seed >> 32) ^ seed ^ 1)), 0
        self.backend = backend

    def _drawn(self, shape: Any, dtype: Any, draw: Any) -> Array:
        with get_backend(self.backend).active():
            return super()._drawn(shape, dtype, draw)

    def _next(self) -> tuple[Namespace, Array, Array, Any]:
        if IS_INSIDE():
            refuse_outsider("Random")
        backend, self._count = get_backend(self.backend), self._count + 1
        seed, number = (backend.asarray(n, "int64") for n in (self._seed, self._count - 1))
        return backend.xp, seed, number, None


class RandomStandIn(Draws):
    """A `Random` inside a compiled function. Its `state` has the "seed" and the "count"."""

    def __init__(self, state: dict[str, Array], batch: Batch, xp: Namespace) -> None:
        self.state, self._batch, self._xp = dict(state), batch, xp

    def _next(self) -> tuple[Namespace, Array, Array, Any]:
        number, self.state["count"] = self.state["count"], self.state["count"] + 1
        return self._xp, self.state["seed"], number, self._batch
