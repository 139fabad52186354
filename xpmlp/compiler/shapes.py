"""How an array of any shape lies in a node, which is a matrix.

The first axis gives the rows, and the others lie along each row, the last one fastest. A vector
lies along one row, as in broadcasting, unless it runs over the batch.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from xpmlp.compiler.counts import shown
from xpmlp.compiler.graph import BATCH, ROWS_MUST_STAY, Batches, Extent, Untraceable

Extents: TypeAlias = tuple[Any, ...]
"""A shape as the compiler keeps it: ints, but for a `Size` or `Batches`."""


def as_matrix(extents: Extents) -> tuple[Extent, Any]:
    if len(extents) == 2 and type(extents[0]) is not Batches and type(extents[1]) is not Batches:
        return extents  # Only here may the batch come second, for a product to take.
    rows, inner = split_rows(extents)
    return rows, math.prod(inner)


def split_rows(extents: Extents) -> tuple[Extent, tuple[int, ...]]:
    """An array's extents, split into its node's number of rows and the shape within a row."""
    if not extents:
        return 1, ()
    first, *rest = extents
    if not is_fixed(rest):
        raise Untraceable(ROWS_MUST_STAY)
    if type(first) is Batches:
        return BATCH, (first.times, *rest)
    return (1, extents) if type(first) is int and not rest else (first, (1, *rest))


def is_fixed(extents: Sequence[Any]) -> bool:
    """Whether none of `extents` depends on the batch."""
    return all(type(n) is int for n in extents)


def strided(lengths: Sequence[int]) -> list[tuple[int, int]]:
    """The length and the stride of each axis of a contiguous array."""
    return [(n, math.prod(lengths[i + 1 :])) for i, n in enumerate(lengths)]


def broadcast(shapes: list[Extents]) -> Extents:
    if len(distinct := {shape for shape in shapes if shape}) <= 1:
        return distinct.pop() if distinct else ()
    ndim = max(map(len, distinct))
    padded = [(1,) * (ndim - len(shape)) + shape for shape in distinct]
    axes = [set(extents) - {1} for extents in zip(*padded, strict=True)]
    if any(len(extents) > 1 for extents in axes):
        raise misfit(shapes, "do not broadcast together")
    return tuple(extents.pop() if extents else 1 for extents in axes)


def misfit(shapes: Sequence[Extents], fault: str) -> Exception:
    """The error for shapes that do not fit. If they hold the batch, real arrays may yet fit."""
    kind = ValueError if all(map(is_fixed, shapes)) else Untraceable
    return kind(f"Shapes {[tuple(map(shown, shape)) for shape in shapes]} {fault}")


def checked(extents: Extents) -> Extents:
    if any(type(n) is int and n < 1 for n in extents):
        raise Untraceable(f"an array of shape {tuple(map(shown, extents))} holds nothing")
    return extents
