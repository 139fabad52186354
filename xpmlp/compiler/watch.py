"""Noticing, in a fraction of a microsecond, that some Python objects have changed."""

from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

_SAME_IF_EQUAL = type(None), int, float, str, bytes, FunctionType


class Watch:
    """Containers, variables, arrays and random generators, each with what it held when added."""

    def __init__(self) -> None:
        self._containers: list[Any] = []
        self._contents: list[Any] = []
        self._variables: list[tuple[Callable[[Any], Any], Any, Any]] = []
        self._arrays: list[tuple[Any, bytes]] = []
        self._generators: list[Any] = []
        self._restorers: list[Callable[[], object]] = []

    def __bool__(self) -> bool:
        return bool(self._restorers)

    def changed(self) -> bool:
        """Whether anything but a generator holds something else now."""
        try:
            if self._containers != self._contents:
                return True
            for read, key, value in self._variables:
                if read(key) is not value:
                    return True
        except Exception:  # A variable is gone, or an array has taken the place of a number.
            return True
        return bool(self._arrays) and any(x.tobytes() != content for x, content in self._arrays)

    def undo_changes(self, action: Callable[[], object]) -> bool:
        """Call `action`. If it changes anything here, or draws at random, undo that and say so."""
        states = list(map(_state_of, self._generators))
        try:
            action()
        finally:
            changed = self.changed() or repr(states) != repr(list(map(_state_of, self._generators)))
            if changed:
                for restore in self._restorers:
                    restore()
                for generator, state in zip(self._generators, states, strict=True):
                    _set_state(generator, state)
        return changed

    def add_container(self, container: Any, owner: type | None = None) -> None:
        """Watch a dict, a list or a set; or the attributes of the class `owner`."""
        content = container.copy()
        self._containers.append(container)
        self._contents.append(content)
        self._restorers.append(partial(_refill, owner or container, content))
        if isinstance(content, set):
            return
        # Comparing contents would let an equal object take another's place, unwatched.
        for key, value in enumerate(content) if isinstance(content, list) else content.items():
            is_pythons = owner is not None and str(key).startswith(("__", "_abc_"))
            if not (isinstance(value, _SAME_IF_EQUAL) or is_pythons):
                self._variables.append((container.__getitem__, key, value))

    def add_variable(self, read: Callable[[str], Any], write: Callable[..., Any], name: str) -> Any:
        """Watch the value that `read(name)` gives, and return it."""
        self._variables.append((read, name, value := read(name)))
        self._restorers.append(lambda: read(name) is value or write(name, value))
        return value

    def add_array(self, array: Any) -> bytes:
        """Watch a NumPy array's content, and return that."""
        self._arrays.append((array, content := array.tobytes()))
        saved = np.frombuffer(content, array.dtype).reshape(array.shape)
        self._restorers.append(lambda: np.copyto(array, saved) if array.flags.writeable else None)
        return content  # type: ignore[no-any-return]

    def add_generator(self, generator: Any) -> None:
        """Watch one of NumPy's or Python's random generators, but only in `undo_changes`."""
        self._generators.append(generator)


def _refill(container: Any, content: Any) -> None:
    if not isinstance(container, type):
        container.clear()
        (container.extend if isinstance(container, list) else container.update)(content)
        return
    for name in vars(container).keys() - content.keys():
        delattr(container, name)
    for name, value in content.items():
        if vars(container).get(name) is not value:
            setattr(container, name, value)


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if hasattr(generator, "getstate") else generator.bit_generator.state


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (getattr(generator, "setstate", None) or generator.set_state)(state)
