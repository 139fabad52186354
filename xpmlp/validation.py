"""Checks on the names, numbers and functions that users pass as settings."""

import dataclasses
import inspect
import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


class FormulaError(ValueError):
    """A layer, activation, loss or optimizer broke its contract, whichever engine runs it."""


def one_of(argument: str, name: object, known: Collection[str]) -> str:
    """`name`, if it is among the `known` values of the setting called `argument`."""
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"{argument}={name!r} is unknown. Use one of: {', '.join(known)}.")
    return name


def look_up(argument: str, name: object, known: Mapping[str, T]) -> T:
    """What `name` stands for, as a value of the setting called `argument`."""
    return known[one_of(argument, name, known)]


def formula(argument: str, choice: Any, kind: type, known: Mapping[str, T]) -> T:
    """A formula of the given `kind`: the object itself, or a new one for a name that is `known`."""
    if isinstance(choice, type) and issubclass(choice, kind):
        name, names = choice.__name__, ", ".join(known)
        raise ValueError(f"{argument}={name} is a class. Pass {name}(), or one of: {names}.")
    return choice if isinstance(choice, kind) else type(look_up(argument, choice, known))()  # type: ignore[return-value]


def dtype_name(dtype: Any) -> str:
    """The name of a model's dtype, given as text or as any array library's object."""
    try:
        name = "None" if dtype is None else np.dtype(dtype).name
    except TypeError:
        name = str(dtype).rpartition(".")[2]
    return one_of("dtype", name, ("float32", "float64"))


def number(
    argument: str, value: Any, low: float = 0.0, below: float = math.inf, *, strict: bool = False
) -> float:
    """`value` as a Python float, if `low <= value < below`. `strict` excludes `low` too."""
    is_real = type(value) is float or isinstance(value, Real)  # The second test is slow.
    if not is_real or not low <= float(value) < below or (strict and value == low):
        wanted = f"above {low:g}" if strict else f"of {low:g} or more"
        wanted += f" and below {below:g}" if below < math.inf else ""
        raise ValueError(f"{argument}={value!r} is out of range. Pass a finite number {wanted}.")
    return float(value)


def check_field(owner: object, name: str, *bounds: float, strict: bool = False) -> None:
    """Check a frozen dataclass's field. A NumPy float64 left in it would widen float32 arrays."""
    object.__setattr__(owner, name, number(name, getattr(owner, name), *bounds, strict=strict))


def editable(cls: type[T]) -> type[T]:
    """Let the fields of a frozen dataclass be assigned, and be checked as in its constructor."""
    kind: Any = cls

    def assign(self: Any, name: str, value: object) -> None:
        if type(self) is kind:
            if name not in (names := [field.name for field in dataclasses.fields(self)]):
                raise AttributeError(f"{kind.__name__} has no {name}. Set one of {names}.")
            value = getattr(dataclasses.replace(self, **{name: value}), name)
        object.__setattr__(self, name, value)

    kind.__setattr__, kind.is_editable = assign, True
    return cls


def flag(argument: str, value: Any) -> bool:
    """`value` as a bool. Text is refused: to Python, "no" and "False" are true."""
    if not isinstance(value, (int, np.bool, Integral)) or value not in (0, 1):
        raise ValueError(f"{argument}={value!r} is not valid. Pass True or False.")
    return bool(value)


def count(argument: str, value: Any, low: int = 1) -> int:
    """`value` as a Python int, if it is a whole number of at least `low`."""
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or int(value) < low:
        raise ValueError(f"{argument}={value!r} is not valid. Pass an integer of {low} or more.")
    return int(value)


def check_callbacks(callbacks: Any, *arguments: str) -> None:
    """Refuse anything but a list of functions that can be called with these arguments."""
    if not isinstance(callbacks, list | tuple) or not all(map(callable, callbacks)):
        raise TypeError(f"callbacks={callbacks!r} is not valid. Pass a list of functions.")
    for callback in callbacks:
        try:
            inspect.signature(callback).bind(*arguments)
        except TypeError:
            call = f"callback({', '.join(arguments)})"
            raise TypeError(
                f"callbacks holds {callback!r}. Pass one that can be called as {call}."
            ) from None
        except ValueError:  # Some functions written in C do not say what they take.
            continue


def asks_to_stop(answers: list[object]) -> bool:
    """Whether any callback answered True. One that returns a count means nothing by it."""
    return any(answer is True or answer is np.True_ for answer in answers)


def described(value: Any, depth: int = 4) -> str:
    """A setting as text that is the same in every process: no addresses, and every attribute."""
    if isinstance(value, Real | str | None):
        return str(value)
    if not depth or isinstance(value, type) or inspect.ismodule(value):
        return type(value).__name__
    if isinstance(value, Mapping):
        items = sorted(f"{k}: {described(x, depth - 1)}" for k, x in value.items())
        return "{" + ", ".join(items) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(described(x, depth - 1) for x in value)}]"
    parts = (f"{k}={described(x, depth - 1)}" for k, x in getattr(value, "__dict__", {}).items())
    return f"{type(value).__name__}({', '.join(parts)})"
