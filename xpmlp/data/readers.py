"""What users pass when the rows do not fit, arrays or chunks, as checked windows on the host."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, Backend
from xpmlp.data import checks
from xpmlp.data.checks import DATA
from xpmlp.data.ranges import BadValue
from xpmlp.data.sparse import is_sparse, sparse_inputs
from xpmlp.data.windows import Buffers, is_too_large, windows_of
from xpmlp.maths.activations import Sigmoid, Softmax
from xpmlp.maths.network import Network
from xpmlp.sparse import Sparse


def are_chunks(x: Any) -> bool:
    """Whether `x` yields chunks, or is a function that does, and is not one array or a pair."""
    if hasattr(x, "shape") or hasattr(x, "__array__") or isinstance(x, str | bytes | Mapping):
        return False
    if isinstance(x, tuple) and x and hasattr(x[0], "shape"):
        return False
    if isinstance(x, Sequence):  # It may be a matrix itself, as a list of rows.
        return bool(x) and _is_matrix(_first(x[0]))
    return callable(x) or isinstance(x, Iterable)


def _first(chunk: Any) -> Any:
    return chunk[0] if isinstance(chunk, tuple | list) and chunk else chunk


def _is_matrix(x: Any) -> bool:
    return getattr(x, "ndim", 0) == 2 or isinstance(_first(x), tuple | list)


class Reader(ABC):
    """Rows that can be read from the first to the last, again and again."""

    def __init__(self, network: Network, backend: Backend, prefix: str) -> None:
        self.network, self.backend, self.prefix = network, backend, prefix
        self._buffers = Buffers(backend), Buffers(backend)
        self._x_is_clear = False

    def windows(
        self, rng: np.random.Generator | None = None, names: Iterable[str] = DATA
    ) -> Generator[Arrays, None, None]:
        """Windows of the arrays with these `names`, shuffled by `rng`. Each lasts two turns."""
        buffers, first_row = cycle(self._buffers), 0
        network = self.network
        n_classes = network.n_outputs if isinstance(network.output, Softmax | Sigmoid) else 1
        for number, chunk in enumerate(self._chunks()):
            wanted = {name: x for name, x in chunk.items() if name in names}
            for blocks in windows_of(wanted, rng, n_classes):
                places = rng.permutation(sum(map(len, blocks))) if rng else None
                gather = next(buffers).gather
                window = {name: gather(name, x, blocks, places) for name, x in wanted.items()}
                try:
                    checked = self._checked(window)
                except BadValue as bad:
                    row = _row_at(bad.row, blocks, places)
                    raise self._placed(bad, row, number, first_row) from None
                yield checked
            first_row += chunk["x"].shape[0]

    @abstractmethod
    def _chunks(self) -> Iterable[Arrays]:
        """Each chunk as matrices of the right shapes, whose values may be unchecked and unread."""

    @abstractmethod
    def _placed(self, bad: BadValue, row: int, chunk: int, first_row: int) -> BadValue: ...

    def _opened(self, parts: Iterable[Array], label: str) -> Arrays:
        given = {name: x for name, x in zip(DATA, parts, strict=False) if x is not None}
        x, name = given.pop("x", None), f"{label}x"
        x = sparse_inputs(self.network, f"{self.prefix}x", x) if is_sparse(x) else _unread(name, x)
        checks.check_features(self.network, name, x)
        others = {k: _unread(label + k, value) for k, value in given.items()}
        return {"x": x} | {k: checks.as_rows(label + k, v, x.shape[0]) for k, v in others.items()}

    def _checked(self, window: Arrays) -> Arrays:
        network, prefix, checked = self.network, self.prefix, dict(window)
        if "x" in window and not isinstance(window["x"], Sparse) and not self._x_is_clear:
            checks.check_inputs(network, f"{prefix}x", window["x"], NUMPY)
        if (s := window.get(name := "sample_weight")) is not None:
            s = checks.sample_weights(s, prefix + name, len(s), whole=False, network=network)
            checked[name] = s
        if (y := window.get("y")) is not None:
            checked["y"] = checks.targets(network, NUMPY, y, f"{prefix}y", len(y), s)
        return checked


class Whole(Reader):
    """Arrays that hold all the rows, perhaps in files."""

    def __init__(
        self, network: Network, backend: Backend, parts: Iterable[Array], prefix: str = ""
    ) -> None:
        super().__init__(network, backend, prefix)
        self.data = self._opened(parts, prefix)
        if not is_too_large(self.data["x"], NUMPY):  # Then a bad value can be refused at once.
            self._checked({"x": self.data["x"]})
            self._x_is_clear = True

    def windows(
        self, rng: np.random.Generator | None = None, names: Iterable[str] = DATA
    ) -> Generator[Arrays, None, None]:
        yield from super().windows(rng, names)
        self._x_is_clear |= "x" in names

    def _chunks(self) -> Iterable[Arrays]:
        return [self.data]

    def _placed(self, bad: BadValue, row: int, chunk: int, first_row: int) -> BadValue:
        return bad.at(row)


class Chunks(Reader):
    """An iterable of `(x, y)` or `(x, y, sample_weight)`, or a function that returns one."""

    def __init__(
        self,
        network: Network,
        backend: Backend,
        chunks: Any,
        prefix: str = "",
        *,
        targets: bool = True,
    ) -> None:
        super().__init__(network, backend, prefix)
        self._given, self._targets, self._passes = chunks, targets, 0
        self._form: str | None = None

    def check_passes(self, passes: int) -> None:
        if passes > 1 and isinstance(self._given, Iterator):
            raise ValueError(
                f"{self.prefix}chunks come from a {type(self._given).__name__}, which can be read "
                "only once. Each epoch reads them, and so does the count that a schedule, weights "
                "or MPI need. Pass a function that returns a new one each time, or a list."
            )

    def _chunks(self) -> Iterator[Arrays]:
        self._passes += 1
        self.check_passes(self._passes)
        given, first_row = self._given, 0
        for number, parts in enumerate(given if isinstance(given, Iterable) else given()):
            label = f"{self.prefix}chunk {number}"
            with self._placing(number, first_row):
                chunk = self._opened(self._parts(parts, label), f"{label}'s ")
            self._check_alike(chunk, label)
            yield chunk
            first_row += chunk["x"].shape[0]

    def _placed(self, bad: BadValue, row: int, chunk: int, first_row: int) -> BadValue:
        return bad.at(first_row + row, f"That is row {row} of chunk {chunk}. ")

    @contextmanager
    def _placing(self, chunk: int, first_row: int) -> Iterator[None]:
        try:
            yield
        except BadValue as bad:
            raise self._placed(bad, bad.row, chunk, first_row) from None

    def _parts(self, chunk: Any, label: str) -> list[Array]:
        if not self._targets:
            return [_first(chunk) if _is_matrix(_first(chunk)) else chunk]
        if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 3) or chunk[1] is None:
            raise ValueError(
                f"{label} is {reprlib.repr(chunk)}. Yield (x, y) or (x, y, sample_weight)."
            )
        return list(chunk)

    def _check_alike(self, chunk: Arrays, label: str) -> None:
        """Refuse a chunk unlike the first, since one batch may take rows from several."""
        form = ", ".join(
            f"{'sparse ' * isinstance(x, Sparse)}{name} of width {x.shape[1]}"
            for name, x in chunk.items()
        )
        self._form = self._form or form
        if form != self._form:
            raise ValueError(
                f"{label} has {form}, but the first had {self._form}. Make them alike."
            )


def _unread(name: str, value: Array) -> Array:
    """`value` as a NumPy array of numbers. A wrong byte order is left for `Buffers` to mend."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        checks.check_unmasked(name, value)
        return np.asarray(value)
    return checks.numeric(name, value, NUMPY)


def _row_at(place: int, blocks: list[range], places: Array | None) -> int:
    rows = np.concatenate([np.arange(block.start, block.stop) for block in blocks])
    return int(rows[place if places is None else np.argmax(places == place)])
