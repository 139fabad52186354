"""A function of the user's own as a step, whose state is that of its models and generators."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from xpmlp.arrays import Array, Namespace
from xpmlp.compiler.graph import Untraceable
from xpmlp.compiler.trace import RESULT
from xpmlp.engines import trees
from xpmlp.engines.interface import NONFINITE, Batch, nonfinite_flag
from xpmlp.training.generator import RandomStandIn
from xpmlp.training.inside import INSIDE
from xpmlp.training.stand_ins import StandIn
from xpmlp.training.steps import Tree
from xpmlp.validation import FormulaError


class Call(NamedTuple):
    """How a function is called, apart from the values of its arguments."""

    arguments: tuple[Any, ...]
    """A tree of tuples. Each is a kind and a number, or a container's type, keys and items."""
    n_models: int
    optimizers: tuple[Any, ...]
    """For each model, what tells its optimizer's state from another with the same arrays."""
    data: tuple[int, ...]
    """The numbers of the arrays that make up the batch. The rest are read whole."""
    vectors: tuple[int, ...]
    """The numbers of those that are one column of data, but were given as vectors."""
    is_repeated: bool

    def is_constant(self) -> None:
        """Marks the class for the compiler, which may then compare calls whole."""


class OwnStep(tuple[Any, ...]):
    """A function, its `Call`, the network of each model, and then its other arguments.

    Array `i` is "a{i}", among the data or the state. The state also has "models" and "randoms".
    The result is what the function gave and, for each of those, what has changed in its state. A
    step that is to be repeated writes the state instead, and logs what the function gave.
    """

    def __new__(cls, *fields: Any) -> "OwnStep":
        return super().__new__(cls, fields)

    def __call__(self, values: Tree, batch: Batch, *, xp: Namespace) -> Tree:
        function, call, *others = self
        networks, others = others[: call.n_models], others[call.n_models :]
        models = [StandIn(networks[i], x, batch, xp) for i, x in enumerate(values["models"])]
        randoms = [RandomStandIn(state, batch, xp) for state in values["randoms"]]
        given: list[tuple[Array, Any]] = []

        def array(i: int) -> Array:
            x = values[f"a{i}"]
            x = batch.rows_of(x) if i in call.data else x
            x = x[:, 0] if i in call.vectors else x
            given.append((x, _identity(x)))
            return x

        kinds: Any = {"model": models.__getitem__, "random": randoms.__getitem__, "array": array}
        args, kwargs = _arguments(call.arguments, kinds | {"other": others.__getitem__})
        contents = _contents((args, kwargs))
        token = INSIDE.set(True)
        try:
            result = _as_arrays(function(*args, **kwargs, xp=xp), xp)
        finally:
            INSIDE.reset(token)
        if any(_identity(x) is not identity for x, identity in given):
            raise Untraceable("it edits an array that it was given. Write x = x + 1, not x += 1")
        if [*map(id, _contents((args, kwargs)))] != [*map(id, contents)]:
            raise FormulaError(
                "A compiled function changed a list or dict that it was given, which is only a "
                "copy. Return the new value, and store it outside."
            )

        states = {"models": [x.state for x in models], "randoms": [x.state for x in randoms]}
        watched = [array for model in models for array in model.watched]
        if call.is_repeated:  # The state is checked once, at the end.
            if any(x.ndim for x in trees.flatten(result).values()):
                raise FormulaError("repeat keeps only scalars. Return those, such as a loss.")
            return {**states, "logs": result, NONFINITE: _flag(watched, xp)}
        changes = {k: [*map(_changes, values[k], states[k])] for k in states}
        new = [x for x in trees.flatten(changes).values() if xp.isdtype(x.dtype, "real floating")]
        for network, changed in zip(networks, changes["models"], strict=True):
            if "parameters" in changed:
                changed["parameters"] = network.layout.by_kind(changed["parameters"])
        return {RESULT: [result, *changes.values()], NONFINITE: _flag([*watched, *new], xp)}


def _arguments(tree: Any, kinds: dict[str, Callable[[int], Any]]) -> Any:
    if len(tree) == 2:
        return kinds[tree[0]](tree[1])
    kind, keys, items = tree[0], tree[1], [_arguments(item, kinds) for item in tree[2]]
    if kind is dict:
        return dict(zip(keys, items, strict=True))
    return getattr(kind, "_make", kind)(items)


def _contents(x: Any) -> list[Any]:
    """Every key and item within nested lists, tuples and dicts."""
    items = [*x, *x.values()] if type(x) is dict else x if isinstance(x, list | tuple) else ()
    return [inner for item in items for inner in (item, *_contents(item))]


def _as_arrays(result: Any, xp: Namespace) -> Any:
    """What a function gave, with its numbers as arrays."""
    if isinstance(result, Mapping):
        return {key: _as_arrays(item, xp) for key, item in result.items()}
    if isinstance(result, list | tuple):
        return getattr(result, "_make", type(result))([_as_arrays(item, xp) for item in result])
    if result is None or hasattr(result, "shape"):
        return result
    if not isinstance(result, int | float):
        raise FormulaError(
            f"A compiled function returned a {type(result).__name__}. Return arrays and numbers, "
            "alone or in tuples, lists and dicts."
        )
    return xp.asarray(result)


def _identity(x: Array) -> object:
    """What stays the same while a symbolic array is not edited, and passes to its copies."""
    return getattr(x, "node", x)


def _changes(old: Tree, new: Tree) -> Tree:
    """The branches of the state `new` that do not hold the very same arrays as in `old`."""

    def identities(tree: Any) -> list[tuple[str, int]]:
        return [(path, id(_identity(x))) for path, x in trees.flatten(tree).items()]

    return {key: x for key, x in new.items() if identities(x) != identities(old[key])}


def _flag(arrays: list[Array], xp: Namespace) -> Array:
    """A `nonfinite_flag` in which arrays of one shape share a loop."""
    totals: dict[Any, Array] = {}
    for x in arrays:
        shape = getattr(x, "extents", None) or tuple(x.shape)
        totals[shape] = totals[shape] + 0 * x if shape in totals else 0 * x
    return nonfinite_flag(totals.values(), xp)
