"""Running a program once, on a few rows, where Python's own overhead would be most of the time.

The first call of a kind checks its arrays in Python, and leaves a compiled function behind. Later
calls hand that function whatever the user passed. It declines unless every array is laid out like
the first call's, and finite; and then the call is checked in Python after all.
"""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

from xpmlp.arrays import Array, Arrays
from xpmlp.compiler.storage import round_up
from xpmlp.engines import Launcher
from xpmlp.engines.interface import Function, Job
from xpmlp.engines.reference import RealBatch
from xpmlp.engines.signature import readable
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import Optimizer
from xpmlp.sparse import Sparse
from xpmlp.training.passes import Pass
from xpmlp.training.programs import Predict

MOST_KEPT, MOST_BYTES_KEPT = 64, 2**26
MOST_RULES = 8
"""A loop that changes more than the learning rate at every step would compile at every step."""


@lru_cache(maxsize=4096)
def size_for(shape: tuple[int, ...]) -> int:
    """The rows of a matrix, rounded up so that calls on a similar number share one function."""
    n_rows = shape[0] if len(shape) == 2 else 0
    return round_up(n_rows, 1 << max(n_rows.bit_length() - 3, 0))


def key_of(call: str, network: Network, x: Array) -> tuple[Any, ...]:
    """What a call is known by. Arrays go by their order, so that of a model's `norms` counts."""
    return call, size_for(x.shape), *(p.name for p in network.others)


class Calls:
    """One model's functions. A function is taken out while it runs, so threads never share one."""

    def __init__(self) -> None:
        self._ready: dict[Hashable, Function] = {}
        self._rules: set[Optimizer] = set()

    def admits(self, rule: Optimizer) -> bool:
        """Whether to compile updates by this optimizer. The first few to be asked about are."""
        if len(self._rules) < MOST_RULES:
            self._rules.add(rule)
        return rule in self._rules

    def again(self, key: Hashable, arrays: tuple[Any, ...]) -> Sequence[Array] | None:
        """The results for unchecked arrays, in the order that `compiled` had them, or None."""
        function = self._ready.pop(key, None)
        if function is None:
            return None
        results = function(arrays)
        self._ready[key] = function
        return results

    def compiled(
        self,
        key: Hashable,
        program: Pass | Predict,
        data: Arrays,
        state: Arrays,
        launcher: Launcher,
    ) -> Sequence[Array] | None:
        """The results for checked arrays, or None if the engine has no function for them."""
        n_rows, ours = _rows(data), program.network.is_built_in
        if not (n_rows and ours and launcher.has_functions) or isinstance(data.get("x"), Sparse):
            return None
        data, state = ({k: readable(x) for k, x in given.items()} for given in (data, state))
        arrays, function = (*data.values(), *state.values()), self._ready.pop(key, None)
        if function is None or (results := function(arrays, trusted=True)) is None:
            size = size_for((n_rows, 1))
            function = launcher.function(Job(program, data, state, n_rows, size, unchanging=True))
            if function is None:
                return None
            results = function(arrays, trusted=True)
        if function.size <= MOST_BYTES_KEPT:
            self._ready[key], held = function, 0
            for count, (other, kept) in enumerate(reversed(self._ready.copy().items())):
                if (held := held + kept.size) > MOST_BYTES_KEPT or count >= MOST_KEPT:
                    self._ready.pop(other, None)
        return results

    def run(
        self, key: Hashable, program: Pass, data: Arrays, state: Arrays, launcher: Launcher
    ) -> Sequence[Array]:
        """The same, or else the program's as it is written."""
        if (results := self.compiled(key, program, data, state, launcher)) is not None:
            return results
        backend = launcher.backend
        with backend.active():
            batch = RealBatch(backend, 0, _rows(data), 0)
            return program.compute({**data, **state}, batch, backend.xp)[0]


def _rows(data: Arrays) -> int:
    return int(data["x"].shape[0]) if data else 1
