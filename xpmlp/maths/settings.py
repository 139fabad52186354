"""Checks on the names and numbers that configure a formula."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def look_up(argument: str, name: object, known: Mapping[str, T]) -> T:
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"{argument}={name!r} is unknown. Use one of: {', '.join(known)}.")
    return known[name]


def formula(argument: str, choice: object, kind: type, known: Mapping[str, T]) -> T:
    """A formula of the given `kind`, from its name or as the object itself."""
    if isinstance(choice, type) and issubclass(choice, kind):
        name, names = choice.__name__, ", ".join(known)
        raise ValueError(f"{argument}={name} is a class. Pass {name}(), or one of: {names}.")
    return choice if isinstance(choice, kind) else look_up(argument, choice, known)  # type: ignore[return-value]


def is_built_in(formula: object) -> bool:
    """Then it cannot change, and equal ones compute the same. A user's own may read anything."""
    if formula is None:
        return True
    ours = type(formula).__module__.startswith("xpmlp.")
    return ours and is_built_in(getattr(formula, "then", None))  # A warm-up holds a schedule.


def number(
    argument: str, value: Any, low: float = 0.0, below: float = math.inf, *, strict: bool = False
) -> float:
    """`value` as a Python float, if `low <= value < below`. `strict` excludes `low` too."""
    if not isinstance(value, Real) or not low <= float(value) < below or (strict and value == low):
        wanted = f"above {low:g}" if strict else f"of {low:g} or more"
        wanted += f" and below {below:g}" if below < math.inf else ""
        raise ValueError(f"{argument}={value!r} is out of range. Pass a finite number {wanted}.")
    return float(value)


def check_field(owner: object, name: str, *bounds: float, strict: bool = False) -> None:
    """Check a frozen dataclass's field. A NumPy float64 left in it would widen float32 arrays."""
    object.__setattr__(owner, name, number(name, getattr(owner, name), *bounds, strict=strict))


def flag(argument: str, value: Any) -> bool:
    """Any string is true to Python, "no" and "False" included."""
    if not isinstance(value, Integral | np.bool) or value not in (0, 1):
        raise ValueError(f"{argument}={value!r} is not valid. Pass True or False.")
    return bool(value)


def count(argument: str, value: Any, low: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < low:
        raise ValueError(f"{argument}={value!r} is not valid. Pass an integer of {low} or more.")
    return int(value)
