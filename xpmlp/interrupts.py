"""Keeping signal handlers, such as Ctrl-C's, out of code that must not be left halfway."""

import signal
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any

ALL_SIGNALS = sorted(signal.valid_signals())
URGENT = signal.SIGINT, signal.SIGTERM


def interrupts_held(hurry: Callable[[], None] | None = None) -> AbstractContextManager[None]:
    """Ctrl-C only calls `hurry` inside the block, and takes its usual effect at the end."""
    return _Held([signal.SIGINT], hurry)


def signals_held(hurry: Callable[[], None] | None = None) -> AbstractContextManager[None]:
    """No Python handler of any signal runs until the block ends. Ctrl-C and SIGTERM call `hurry`.

    It asks about every signal, which takes some tens of microseconds.
    """
    return _Held(ALL_SIGNALS, hurry)


class _Held:
    def __init__(self, numbers: Iterable[int], hurry: Callable[[], None] | None) -> None:
        self._numbers, self._hurry, self._holding = numbers, hurry, False
        self._usual: dict[int, Callable[[int, FrameType | None], Any]] = {}
        self._heard: dict[int, FrameType | None] = {}

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():  # Handlers run on no other.
            for number in self._numbers:
                if callable(usual := signal.getsignal(number)):
                    self._usual[number] = usual
                    signal.signal(number, self._note)
            self._holding = True

    def __exit__(self, *error: object) -> None:
        self._holding = False
        try:
            for number, usual in self._usual.items():
                signal.signal(number, usual)
        finally:
            self._deliver()

    def _note(self, number: int, frame: FrameType | None) -> None:
        if not self._holding:  # The handlers are being swapped, or one raised while they were.
            self._usual[number](number, frame)
            return
        self._heard.setdefault(number, frame)
        if self._hurry and number in URGENT:
            self._hurry()

    def _deliver(self) -> None:
        """Run the handler of each signal that came, in turn, even if one of them raises."""
        if self._heard:
            number = next(iter(self._heard))
            try:
                self._usual[number](number, self._heard.pop(number))
            finally:
                self._deliver()
