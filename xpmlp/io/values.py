"""Settings to JSON and back. What JSON lacks is an object whose one key says what it holds."""

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeAlias

import numpy as np

from xpmlp.maths.activations import ACTIVATIONS, Activation
from xpmlp.maths.losses import LOSSES, Loss
from xpmlp.maths.schedules import SCHEDULES, Schedule

FORMULAS = Activation, Loss, Schedule
BUILT_IN: dict[str, Any] = {
    f"{kind}.{name}": type(formula)
    for kind, known in (("activation", ACTIVATIONS), ("loss", LOSSES), ("schedule", SCHEDULES))
    for name, formula in known.items()
}
NAMES = {kind: name for name, kind in BUILT_IN.items()}

Formulas: TypeAlias = Mapping[str, Any]
"""A user's own formulas by their classes' names: each a class, or an object to use as it is."""


def encode(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        items = value.astype("int64") if value.dtype.kind in "mM" else value
        return {"array": [value.dtype.str, encode(items.tolist())]}
    if isinstance(value, np.generic):
        return encode(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, tuple | range):
        return {"tuple": encode(list(value))}
    if isinstance(value, Mapping):
        return {"dict": [encode([key, item]) for key, item in value.items()]}
    if isinstance(value, np.random.RandomState):
        return {"random_state": encode(value.get_state())}
    if isinstance(value, FORMULAS):
        return _encode_formula(value)
    raise TypeError(f"{value!r} cannot be saved. Use numbers, text, lists and dicts of those.")


def decode(value: Any, formulas: Formulas) -> Any:
    if isinstance(value, list):
        return [decode(item, formulas) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    content = decode(content, formulas)
    if kind == "own_formula":
        return _own_formula(content[0], content[1], formulas)
    return DECODERS[kind](content)


def _encode_formula(formula: Any) -> Any:
    if name := NAMES.get(type(formula)):
        settings = {field.name: getattr(formula, field.name) for field in fields(formula)}
        return {"formula": encode([name, settings])}
    try:
        # With slots, some of its attributes would not be among these.
        slotted = any(vars(kind).get("__slots__") for kind in type(formula).__mro__)
        attributes = None if slotted else encode(vars(formula))
    except TypeError:
        attributes = None  # It will have to be passed to `load` as an object.
    return {"own_formula": [type(formula).__name__, attributes]}


def _own_formula(name: str, attributes: dict[str, Any] | None, formulas: Formulas) -> Any:
    given = formulas.get(name)
    if isinstance(given, FORMULAS):
        return given
    if not (isinstance(given, type) and issubclass(given, FORMULAS)) or attributes is None:
        what = name if attributes is not None else f"{name}(...)"
        raise ValueError(f'it uses a formula of its own. Pass formulas={{"{name}": {what}}}')
    formula = object.__new__(given)
    vars(formula).update(attributes)
    return formula


def _array(content: list[Any]) -> Any:
    """Text gets the width that it needs: the width that a file claims could be gigabytes."""
    dtype = np.dtype(content[0])
    if dtype.kind not in "biufmMUO":
        raise ValueError(f"it holds an array of {dtype}")
    return np.array(content[1], str if dtype.kind == "U" else dtype)


def _random_state(state: Any) -> np.random.RandomState:
    if not 0 <= state[2] <= len(state[1]):  # NumPy would read out of bounds.
        raise ValueError("its random state is damaged")
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


DECODERS: dict[str, Any] = {
    "array": _array,
    "float": float,
    "tuple": tuple,
    "dict": dict,
    "random_state": _random_state,
    "formula": lambda content: BUILT_IN[content[0]](**content[1]),
}
