"""Settings to JSON and back. What JSON lacks is an object whose one key says what it holds."""

import copy
import dataclasses
import math
import re
import reprlib
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import numpy as np

from xpmlp.maths import activations, layers, losses, schedules

FORMULAS = activations.Activation, losses.Loss, schedules.Schedule, layers.Layer

# Files hold these names, and those of the classes' fields, so none of them may ever change.
BUILT_IN: dict[str, type] = {
    name: type(formula)
    for table in (activations.ACTIVATIONS, losses.LOSSES, schedules.SCHEDULES)
    for name, formula in table.items()
} | layers.LAYERS
NAMES = {kind: name for name, kind in BUILT_IN.items()}
DTYPES = r"bool|u?int(8|16|32|64)|float(16|32|64)|str|object|(datetime|timedelta)64\[\w+\]"
MOST_CHARACTERS = 2**24
"""The most characters in an array of text, whose every item takes the room of the longest."""

Formulas: TypeAlias = Mapping[str, Any]
"""A user's own formulas by name: each a class, or an object. Decoding adds the layers it meets."""


class Encoder:
    """Turns settings into JSON values. Use one for each file, in which no two of a
    user's own formulas may share a name."""

    def __init__(self) -> None:
        self._namesakes: dict[str, list[object]] = {}
        self._layers: dict[int, int] = {}

    def record(self, values: Mapping[str, Any]) -> dict[str, Any]:
        record = {}
        for name, value in values.items():
            try:
                record[name] = self.value(value)
            except TypeError as error:
                raise TypeError(f"{name} cannot be saved: {error}") from None
        return record

    def value(self, value: Any) -> Any:
        """One setting as JSON. Its type must match exactly: a subclass would not come back."""
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or kind in (bool, int, float, str, np.str_):
            return value
        if kind is list:
            return [self.value(item) for item in value]
        if kind is tuple:
            return {"tuple": self.value(list(value))}
        if kind is dict:
            return {"dict": self.value([[key, item] for key, item in value.items()])}
        if kind is np.ndarray:
            return {"array": self._array(value)}
        if isinstance(value, np.generic):  # Its dtype decides how a formula rounds.
            dtype, _, (item,) = self._array(np.asarray(value))
            return {"scalar": [dtype, item]}
        if kind is np.random.RandomState:
            return {"random_state": _random_state_fields(value)}
        if isinstance(value, layers.Layer):  # Its number shows where it comes again.
            number = self._layers.setdefault(id(value), len(self._layers))
            return {"layer": [number, self._formula(value)]}
        if isinstance(value, FORMULAS):
            return self._formula(value)
        raise TypeError(
            f"a file cannot hold {reprlib.repr(value)}. Use numbers, text, lists or dicts."
        )

    def _formula(self, formula: Any) -> dict[str, Any]:
        if name := NAMES.get(kind := type(formula)):
            return {"formula": [name, self.record(attributes(formula, _constants(kind)))]}
        return {"own_formula": self._own_formula(formula)}

    def _array(self, array: Any) -> list[Any]:
        dtype = "str" if array.dtype.kind == "U" else array.dtype.name
        items = (array.astype("int64") if array.dtype.kind in "mM" else array).ravel().tolist()
        if not re.fullmatch(DTYPES, dtype) or _is_too_wide(dtype, items):
            raise TypeError(f"a file cannot hold this array of {array.dtype}. Use another dtype.")
        return [dtype, list(array.shape), self.value(items)]

    def _own_formula(self, formula: Any) -> list[Any]:
        saved, name = self.own_attributes(formula), type(formula).__name__
        # Without its attributes, it will have to be passed to `load` as an object.
        wanted = type(formula) if saved is not None else _identity(formula)
        namesakes = self._namesakes.setdefault(name, [])
        if wanted not in namesakes:
            namesakes.append(wanted)
        place = namesakes.index(wanted)
        return [f"{name}#{place + 1}" if place else name, saved]

    def own_attributes(self, formula: Any) -> dict[str, Any] | None:
        """The attributes of a user's formula as JSON, or None unless all can be saved."""
        if any(vars(kind).get("__slots__") for kind in type(formula).__mro__):
            return None
        try:
            return self.record(vars(formula))
        except (TypeError, RecursionError):
            return None


def attributes(owner: object, names: Collection[str]) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names}


def fields(record: Any, names: Collection[str]) -> dict[str, Any]:
    """`record`, if it has just these fields. So no file's meaning ever rests on a default."""
    if strays := sorted(record.keys() ^ set(names)):
        raise ValueError(f"its description lacks, or should not have, {strays[:5]}")
    return dict(record)


def decode_record(record: Any, names: Collection[str], formulas: Formulas) -> dict[str, Any]:
    return {name: decode(value, formulas) for name, value in fields(record, names).items()}


def decode(value: Any, formulas: Formulas) -> Any:
    if isinstance(value, list):
        return [decode(item, formulas) for item in value]
    if not isinstance(value, dict):
        return value
    match [*value.items()]:
        case [("float", "nan" | "inf" | "-inf" as text)]:
            return float(text)
        case [("tuple", list(items))]:
            return tuple(decode(items, formulas))
        case [("dict", list(pairs))]:
            return dict(decode(pairs, formulas))
        case [("array", [str(dtype), list(shape), list(items)])]:
            return _array(dtype, decode(items, formulas)).reshape(shape)
        case [("scalar", [str(dtype), item])]:
            return _array(dtype, [decode(item, formulas)])[0]
        case [("random_state", [list(key), int(position), float() | None as gaussian])]:
            return _random_state(key, position, gaussian)
        case [("formula", [str(name), dict(constants)])] if name in BUILT_IN:
            return BUILT_IN[name](**decode_record(constants, _constants(BUILT_IN[name]), formulas))
        case [("layer", [int(number), dict(layer)])] if isinstance(formulas, dict):
            # A copy, since one object of the user's may stand for two layers that are equal.
            return formulas.setdefault(f"layer {number}", copy.copy(decode(layer, formulas)))
        case [("own_formula", [str(name), dict() | None as saved])]:
            return _own_formula(name, saved, formulas)
    raise ValueError(
        f"{reprlib.repr(value)} means nothing to this xpmlp. If a newer one saved it, install that"
    )


def _constants(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.compare]


def _own_formula(name: str, saved: dict[str, Any] | None, formulas: Formulas) -> Any:
    given, class_name = formulas.get(name), name.partition("#")[0]
    wanted = f"{class_name}(...)" if saved is None else class_name
    cure = f'Pass formulas={{"{name}": {wanted}}}'
    if isinstance(given, FORMULAS):
        if saved is not None and Encoder().own_attributes(given) != saved:
            raise ValueError(f"its {name} has other attributes, {reprlib.repr(saved)}. {cure}")
        return given
    if not (isinstance(given, type) and issubclass(given, FORMULAS)) or saved is None:
        raise ValueError(f"it uses a formula that is not built in. {cure}")
    formula = object.__new__(given)
    vars(formula).update(decode_record(saved, saved, formulas))
    return formula


def _identity(formula: Any) -> object:
    """A key for a formula object. Equal ones share it, if they can be hashed."""
    try:
        hash(formula)
    except TypeError:
        return id(formula)
    return (formula,)


def _array(dtype: str, items: list[Any]) -> Any:
    if not re.fullmatch(DTYPES, dtype) or _is_too_wide(dtype, items):
        raise ValueError(f"it holds an array of {dtype!r} that is unknown or too large")
    if dtype == "object":
        return np.fromiter(items, object, len(items))
    if not all(isinstance(item, str if dtype == "str" else int | float) for item in items):
        raise ValueError(f"it holds an array of {dtype} with items of another type")
    with np.errstate(over="raise"):
        return np.array(items, dtype)


def _is_too_wide(dtype: str, items: list[Any]) -> bool:
    return dtype == "str" and len(items) * max(map(len, items), default=0) > MOST_CHARACTERS


def _random_state_fields(generator: "np.random.RandomState") -> list[Any]:
    state: Any = generator.get_state(legacy=False)
    if state["bit_generator"] != "MT19937":
        raise TypeError(f"a file cannot hold {generator!r}. Use RandomState(seed), or the seed.")
    gaussian = state["gauss"] if state["has_gauss"] else None
    return [state["state"]["key"].tolist(), state["state"]["pos"], gaussian]


def _random_state(key: list[Any], position: int, gaussian: float | None) -> "np.random.RandomState":
    if len(key) != 624 or not 0 <= position <= 624:  # NumPy would read out of bounds.
        raise ValueError("its random state is damaged")
    generator, spare = np.random.RandomState(0), (int(gaussian is not None), gaussian or 0.0)
    generator.set_state(("MT19937", _array("uint32", key), position, *spare))
    return generator
