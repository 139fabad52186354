"""A model's optimizer state as users see it: one dict of arrays by name."""

from collections import UserDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from xpmlp.arrays import Array
from xpmlp.backend import Backend, library_of, to_numpy
from xpmlp.data import checks
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import OptimizerState
from xpmlp.validation import count


class NamedState(UserDict[str, Array]):
    """The state that a model had when this was read. Until it trains on, edits reach it."""

    def __init__(self, net: Any, state: OptimizerState) -> None:
        named = {**state.slots, "ema": state.averages or {}, "skipped": state.skipped}
        self.data = {"t": state.t}
        self.data |= {f"{k}.{part}": x for part, arrays in named.items() for k, x in arrays.items()}
        self.kind, self._net, self._state = state.kind, net, state

    def __setitem__(self, name: str, array: Array) -> None:
        if self._net._state.optimizer is self._state:
            self._net.optimizer_state = self.data | {name: array}
            self._state = self._net._state.optimizer
        self.data[name] = array

    def __delitem__(self, name: str) -> None:
        raise TypeError(f"{name} cannot be taken out alone. Assign optimizer_state = None.")

    def copy(self) -> Any:
        return dict(self)

    __copy__ = copy

    def __or__(self, other: Any) -> Any:
        return {**self, **other}

    def __reduce__(self) -> Any:
        return dict, (self.data,)


def from_names(given: Any, old: OptimizerState | None, network: Network) -> OptimizerState:
    """The state that a user has assigned. Its slots' shapes are checked when an optimizer comes."""
    if not isinstance(given, Mapping) or "t" not in given:
        raise ValueError('optimizer_state has no "t". Assign one like a trained model\'s, or None.')
    backend, shapes = library_of(given["t"]), {p.name: p.shape for p in network.layout.parameters}
    parts: dict[str, dict[str, Array]] = {}
    for key in (key for key in given if key != "t"):
        name, _, part = str(key).partition(".")
        if name not in shapes or not part:
            raise ValueError(f"optimizer_state has {key!r}. Name each as in 'weights[0].m'.")
        parts.setdefault(part, {})[name] = given[key]
    t, skipped = _count("t", given["t"]), parts.pop("skipped", {})
    skipped = {name: min(_count(f"{name}.skipped", n), t) for name, n in skipped.items()}
    for part, arrays in parts.items():
        if missing := shapes.keys() - arrays.keys():
            raise ValueError(f"optimizer_state lacks '{min(missing)}.{part}'. Give it every one.")
        wanted = {name: shape if part == "ema" else None for name, shape in shapes.items()}
        parts[part] = {
            name: _array(f"optimizer_state['{name}.{part}']", arrays[name], shape, network, backend)
            for name, shape in wanted.items()
        }
    averages = parts.pop("ema", None)
    kind = getattr(given, "kind", old.kind if old and old.slots.keys() == parts.keys() else "")
    counts = {name: backend.asarray(np.int64(n)) for name, n in skipped.items()}
    return OptimizerState(kind, backend.asarray(np.int64(t)), parts, counts, averages)


def _count(name: str, value: Any) -> int:
    return count(f"optimizer_state[{name!r}]", to_numpy(value)[()], 0)


def _array(label: str, value: Array, shape: Any, network: Network, backend: Backend) -> Array:
    array = checks.numeric(label, value, backend)
    array = array if shape is None else checks.shaped(label, array, shape, backend)
    checks.check_finite(label, array, network.dtype, backend)
    return backend.asarray(array, network.dtype)
