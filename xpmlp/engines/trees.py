"""Arrays in nested dicts, lists and tuples. Such a nest is a tree, and each array has a path."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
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
    """
    if not isinstance(tree, BRANCHES):
        label = tree if isinstance(tree, str) else None
        return itemgetter(places[path]) if path in places else lambda arrays: label
    paths = {key: f"{path}.{key}" for key, _ in _items(tree)}
    if type(tree) in (dict, list) and all(inner in places for inner in paths.values()):
        pairs = [(key, places[inner]) for key, inner in paths.items()]
        if type(tree) is dict:
            return lambda arrays: {key: arrays[i] for key, i in pairs}
        return lambda arrays: [arrays[i] for _, i in pairs]
    parts = [assembler(item, places, paths[key]) for key, item in _items(tree)]
    outline = _like(tree, [None] * len(parts))
    return lambda arrays: _like(outline, [part(arrays) for part in parts])


def _items(tree: Any) -> Any:
    if isinstance(tree, dict):
        return tree.items()
    return zip(tree._fields, tree, strict=True) if hasattr(tree, "_fields") else enumerate(tree)


def _like(tree: Any, items: list[Any]) -> Any:
    if isinstance(tree, dict):
        return dict(zip(tree, items, strict=True))
    return items if isinstance(tree, list) else tuple.__new__(type(tree), items)
