"""Arrays in nested dicts, lists and tuples. Such a nest is a tree, and each array has a path."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any

from numpy import ndarray

from xpmlp.arrays import Array, Arrays

BRANCHES = dict, list, tuple


def flatten(tree: Any, path: str = "") -> dict[str, Array]:
    """The arrays of `tree` by their paths, in order. Leaves that have no shape are left out.

    >>> import numpy as np
    >>> [*flatten({"w": [np.ones(2), None], "t": np.int64(3)})]
    ['w.0', 't']
    """
    arrays: dict[str, Array] = {}
    _gather({path: tree}, "", arrays)
    return arrays


def _gather(tree: Any, prefix: str, arrays: dict[str, Array]) -> None:
    for key, item in tree.items() if type(tree) is dict else _items(tree):
        if type(item) is ndarray or hasattr(item, "shape"):
            arrays[f"{prefix}{key}"] = item
        elif isinstance(item, BRANCHES):
            _gather(item, f"{prefix}{key}." if prefix or key != "" else "", arrays)


def branch(tree: Any, path: str) -> Any:
    """The part of `tree` at `path`, which runs through dicts and named tuples."""
    for key in path.split("."):
        tree = tree[key] if isinstance(tree, dict) else getattr(tree, key)
    return tree


def rebuild(tree: Any, arrays: Arrays, path: str = "") -> Any:
    """A tree like `tree`, with each leaf whose path is in `arrays` replaced."""
    if not isinstance(tree, BRANCHES):
        return arrays.get(path, tree)
    prefix, items = f"{path}." if path else "", {}
    for key, item in tree.items() if type(tree) is dict else _items(tree):
        found = arrays.get(inner := f"{prefix}{key}")
        items[key] = rebuild(item, arrays, inner) if found is None else found
    return items if isinstance(tree, dict) else _like(tree, [*items.values()])


def map_arrays(function: Callable[[Array], Any], tree: Any) -> Any:
    """A tree like `tree`, with `function` applied to each of its arrays."""
    if not isinstance(tree, BRANCHES):
        return function(tree) if hasattr(tree, "shape") else tree
    return _like(tree, [map_arrays(function, item) for _, item in _items(tree)])


def assembler(tree: Any, places: Mapping[str, int], path: str) -> Callable[[Sequence[Array]], Any]:
    """A quick function from a list of arrays to a tree like `tree`.

    `places` has each path's index in that list. Leaves that it lacks become None, but for text.
    Where paths share an index, each gets an array of its own.
    """
    constants: dict[str, Any] = {"new": tuple.__new__}
    used: set[int] = set()

    def named(value: Any) -> str:
        """Keys and labels reach the source only by name, so no text of a user's is ever in it."""
        constants[name := f"c{len(constants)}"] = value
        return name

    def source(tree: Any, path: str) -> str:
        if not isinstance(tree, BRANCHES):
            if (i := places.get(path)) is None:
                return named(tree if isinstance(tree, str) else None)
            is_shared = i in used
            used.add(i)
            return f"a[{i:d}]" + ".copy()" * is_shared
        parts = {key: source(item, f"{path}.{key}") for key, item in _items(tree)}
        if isinstance(tree, dict):
            return "{" + ", ".join(f"{named(key)}: {part}" for key, part in parts.items()) + "}"
        items = f"[{', '.join(parts.values())}]"
        return items if isinstance(tree, list) else f"new({named(type(tree))}, {items})"

    # One expression is four times as quick as a function for each branch.
    return eval(_compiled(f"lambda a: {source(tree, path)}"), constants)  # type: ignore[no-any-return]


@lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<assembler>", "eval")


def _items(tree: Any) -> Any:
    if isinstance(tree, dict):
        return tree.items()
    return zip(tree._fields, tree, strict=True) if hasattr(tree, "_fields") else enumerate(tree)


def _like(tree: Any, items: list[Any]) -> Any:
    if isinstance(tree, dict):
        return dict(zip(tree, items, strict=True))
    return items if isinstance(tree, list) else tuple.__new__(type(tree), items)
