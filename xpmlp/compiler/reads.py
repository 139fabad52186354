"""What a function can read of Python's objects, so that a trace of it never goes stale.

That is the attributes of the objects it is given, those of their classes, and the globals and
closure cells that their code names. The code of the `LIBRARIES` is taken never to change. A class
of theirs may say that its objects are hashable and never change (`is_constant`), or that their
fields may be assigned (`is_editable`).
"""

import dataclasses
import dis
import random
from collections.abc import Iterator
from enum import Enum
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from xpmlp.compiler.watch import Watch

LIBRARIES = {"xpmlp", "numpy", "array_api_compat", "builtins", "math", "operator", "_operator"}
LIBRARIES |= {"abc", "collections", "dataclasses", "functools", "itertools", "typing"}
PLAIN = {type(None), bool, int, str, bytes, range, type(...)}
NOT_TRACED = {"__init__", "__post_init__", "__repr__", "__setattr__", "__delattr__", "init"}
"""Methods that make or show an object. What they read, such as a generator, is no step's."""
UNSEEN_READS = {"eval", "exec", "globals", "input", "open", "__import__"}
MOST_VALUES, MOST_ARRAY_BYTES = 100_000, 2**24


class Reads:
    """Everything that can be reached from `root`, as it is now.

    Its floats, or the root if it is an int, are `numbers`, which a trace takes as inputs. All else
    is its `form`: two roots with equal forms compute the same from the same numbers. If `stand_ins`
    are given, `copy` is the root with those in place of its numbers.
    """

    def __init__(self, root: object, stand_ins: Iterator[Any] | None = None) -> None:
        self.root, self.watch, self._stand_ins = root, Watch(), stand_ins
        self.numbers: list[float] = []
        self.is_complete = True
        """False if something cannot be compared, so that every call needs a new trace."""
        self._form: list[Any] = []
        self._seen: dict[tuple[int, bool | None], tuple[int, object, object]] = {}
        self._modules: list[ModuleType] = []
        self._names: set[str] = set()
        try:
            self.copy = self._visit(root, free=True)
            self._visit_modules()
        except RecursionError:
            self.is_complete = False
        self.form = tuple(self._form)

    def _visit(self, value: Any, free: bool) -> Any:
        """Record `value`, and return its copy. It is `free` unless only code leads to it."""
        kind: Any = type(value)
        form = self._form
        if free and (kind is float or kind is np.float64 or (kind is int and value is self.root)):
            form.append(kind)
            self.numbers.append(value)
            return value if self._stand_ins is None else next(self._stand_ins)
        if kind in PLAIN or _is_constant(kind):
            form += kind, value
        elif (key := (id(value), free)) in self._seen:
            place, _, copy = self._seen[key]
            form += Reads, place
            return copy
        elif len(form) > MOST_VALUES:
            self.is_complete = False
        else:
            self._seen[key] = (place := len(form)), value, value
            form.append(kind)
            self._seen[key] = place, value, (copy := self._visit_inside(value, kind, free))
            return copy
        return value

    def _visit_inside(self, value: Any, kind: Any, free: bool) -> Any:
        if (fields := _library_fields(kind)) is not None:
            if hasattr(kind, "is_editable"):
                self.watch.add_container(vars(value))
            return _instance(kind, {k: self._visit(getattr(value, k), free) for k in fields})
        if kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(kind, "_make")):
            self._form.append(len(value))
            self.watch.add_container(value) if kind is list else self._visit_class(kind)
            return getattr(kind, "_make", kind)([self._visit(item, free) for item in value])
        if kind is dict:
            return self._visit_dict(value, free)
        if kind is SimpleNamespace or _has_only_a_dict(kind):
            self._visit_class(kind)
            return _instance(kind, self._visit_dict(vars(value), free))
        self._form.append(len(parts := self._parts_of(value, kind)))
        for part in parts:
            self._visit(part, False)
        return value

    def _visit_dict(self, items: dict[Any, Any], free: bool) -> dict[Any, Any]:
        self.watch.add_container(items)
        self._form.append(len(items))
        return {self._visit(k, False): self._visit(x, free) for k, x in items.copy().items()}

    def _parts_of(self, value: Any, kind: type) -> Any:
        """Record something that is never copied, and return what else it leads to."""
        if isinstance(value, float | complex | np.generic | np.dtype | slice | Enum):
            self._form.append(repr(value))
        elif kind is np.ndarray and value.dtype != object and 0 < value.nbytes <= MOST_ARRAY_BYTES:
            self._form += value.shape, value.dtype, self.watch.add_array(value)
        elif isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            self.watch.add_generator(value)
        elif isinstance(value, type | ModuleType):
            self._form.append(value)
            self._visit_class(value) if isinstance(value, type) else self._modules.append(value)
        elif kind is set or kind is frozenset:
            self.watch.add_container(value)
            return value
        elif kind in (property, staticmethod, classmethod):
            return [value.fget if kind is property else value.__func__]
        elif kind is partial:
            return value.func, value.args, value.keywords
        elif not isinstance(owner := getattr(value, "__self__", None), ModuleType | None):
            return value.__func__ if kind is MethodType else value.__name__, owner
        elif kind is np.ufunc or (callable(value) and _is_library(value)):
            self._form.append(value)
        elif kind is FunctionType:
            return self._parts_of_function(value)
        else:
            self.is_complete = False
        return ()

    def _visit_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if _is_library(base) or base is SimpleNamespace or (id(base), None) in self._seen:
                continue
            self._seen[id(base), None] = 0, base, base
            self.watch.add_container(vars(base), base)
            for name, value in vars(base).copy().items():
                is_pythons = name.startswith("__") or name == "_abc_impl" or issubclass(base, tuple)
                if name not in NOT_TRACED and (isinstance(value, FunctionType) or not is_pythons):
                    self._form.append(name)
                    self._visit(value, False)

    def _parts_of_function(self, function: FunctionType) -> list[Any]:
        def attribute(owner: object, name: str) -> Any:
            return self.watch.add_variable(owner.__getattribute__, owner.__setattr__, name)

        self._form.append(code := attribute(function, "__code__"))
        named, attributes, imports = _names_in(code)
        self._names |= attributes
        self.is_complete &= not (imports or named & UNSEEN_READS)
        parts = [function.__defaults__, function.__kwdefaults__]
        parts += [vars(function)] if function.__name__ in named else []  # It may count its calls.
        parts += (self._variable(function.__globals__, name) for name in sorted(named))
        try:
            parts += (attribute(cell, "cell_contents") for cell in function.__closure__ or ())
        except ValueError:  # A cell is not assigned yet.
            self.is_complete = False
        return parts

    def _variable(self, scope: dict[str, Any], name: str) -> Any:
        return self.watch.add_variable(scope.get, scope.__setitem__, name)

    def _visit_modules(self) -> None:
        """Record those attributes of the modules met that some code names."""
        done: set[tuple[ModuleType, str]] = set()
        while pairs := [(m, n) for m in self._modules for n in sorted(self._names)]:
            if done.issuperset(pairs):
                return
            for module, name in (pair for pair in pairs if pair not in done):
                done.add((module, name))
                if module.__name__.partition(".")[0] not in LIBRARIES:
                    self.is_complete &= name not in ("getattr", "vars", "__dict__")
                    if name in vars(module):
                        self._visit(self._variable(vars(module), name), False)
                elif module.__name__ == "numpy.random" or (module is np and name == "random"):
                    self._visit(np.random.mtrand._rand, False)


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[set[str], set[str], bool]:
    """The globals that some code names, all the names in it, and whether it imports anything."""
    instructions = list(dis.get_instructions(code))
    named = {x.argval for x in instructions if x.opname.endswith("_GLOBAL")}
    names, imports = set(code.co_names), any(x.opname == "IMPORT_NAME" for x in instructions)
    for inner in (_names_in(x) for x in code.co_consts if isinstance(x, CodeType)):
        named, names, imports = named | inner[0], names | inner[1], imports or inner[2]
    return named, names, imports


def _is_library(thing: Any) -> bool:
    return (getattr(thing, "__module__", None) or "").partition(".")[0] in LIBRARIES


@lru_cache(maxsize=1024)
def _is_constant(kind: type) -> bool:
    return _is_library(kind) and hasattr(kind, "is_constant")


@lru_cache(maxsize=1024)
def _library_fields(kind: type) -> tuple[str, ...] | None:
    """The fields of one of xpmlp's dataclasses, but for those that no step reads."""
    is_ours = _is_library(kind) and hasattr(kind, "__dataclass_fields__")
    return (
        tuple(field.name for field in dataclasses.fields(kind) if field.compare)
        if is_ours
        else None
    )


def _has_only_a_dict(kind: Any) -> bool:
    """Whether it is a user's class whose objects keep all that they hold in `__dict__`."""
    slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    plain = kind.__new__ is object.__new__ and kind.__dictoffset__ != 0
    return plain and not slots and not _is_library(kind)


def _instance(kind: Any, attributes: dict[str, Any]) -> Any:
    vars(copy := kind.__new__(kind)).update(attributes)
    return copy
