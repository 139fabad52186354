"""Letting a process fork while its other threads use xpmlp.

A child has only the thread that forked, so any lock that another held stays locked for ever.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any, Generic, TypeVar

from xpmlp.system import at_fork

T = TypeVar("T")

_busy: list[int] = []
"""The threads that are in a `forks_held` block."""
_change = threading.Condition()


@contextmanager
def forks_held() -> Iterator[None]:
    """A fork on another thread waits for the block to end. Blocks never wait for each other."""
    with _change:
        _busy.append(threading.get_ident())
    try:
        yield
    finally:
        with _change:
            _busy.remove(threading.get_ident())
            _change.notify_all()


def import_late(name: str) -> ModuleType:
    """Import a module from inside a function. An import holds a lock on each module it loads."""
    with forks_held():
        return import_module(name)


class cached_property(Generic[T]):
    """As `functools.cached_property`, but without the lock that it has before Python 3.12."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value


def _wait_for_blocks() -> None:
    _change.acquire()
    _change.wait_for(lambda: set(_busy) <= {threading.get_ident()})


at_fork(before=_wait_for_blocks, after_in_parent=_change.release, after_in_child=_change.release)
