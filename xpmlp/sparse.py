"""Sparse inputs, which the Array API lacks. A first layer needs only two products of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays, Namespace
from xpmlp.backend import library_of, to_numpy

PARTS = {"start": "int64", "stop": "int64", "column": "int32", "value": None}
"""The columns that kernels read, with their dtypes. Row i has the entries start[i] to stop[i]."""


class Sparse(ABC):
    """A matrix that is mostly zeros. Both products add their terms in a fixed order."""

    ndim = 2

    @abstractmethod
    def take(self, rows: Array) -> "Sparse": ...

    @property
    @abstractmethod
    def T(self) -> "Sparse": ...

    @abstractmethod
    def __matmul__(self, dense: Array) -> Array: ...


@dataclass(frozen=True)
class SciPySparse(Sparse):
    """The reference: SciPy multiplies, on the host, whatever the backend."""

    matrix: Any
    """Compressed rows, whose indices have been checked, and are sorted and distinct in each row."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> Any:
        return self.matrix.dtype

    @property
    def entries(self) -> int:
        return int(self.matrix.nnz)

    def take(self, rows: Array) -> "SciPySparse":
        return SciPySparse(self.matrix[to_numpy(rows)])

    @property
    def T(self) -> "SciPySparse":
        return SciPySparse(self.matrix.T)

    def __matmul__(self, dense: Array) -> Array:
        return library_of(dense).asarray(self.matrix @ to_numpy(dense))

    def parts(self) -> Arrays:
        x = self.matrix
        arrays = x.indptr[:-1], x.indptr[1:], x.indices, x.data
        pairs = zip(PARTS.items(), arrays, strict=True)
        return {part: np.asarray(array, dtype)[:, None] for (part, dtype), array in pairs}


def take_rows(data: Array, rows: Array, *, xp: Namespace) -> Array:
    return data.take(rows) if isinstance(data, Sparse) else xp.take(data, rows, axis=0)
