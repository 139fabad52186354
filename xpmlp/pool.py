"""A pool of threads that still takes work once the main script has ended."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

SECONDS_DEAF = 0.05
"""The longest single wait. On Windows, Ctrl-C does not wake a thread that waits for a lock."""


class _Future(Future[T]):
    def result(self, timeout: float | None = None) -> T:
        while timeout is None and not self.done():
            with suppress(TimeoutError):
                self.exception(SECONDS_DEAF)
        return super().result(timeout)


class ThreadPool(Executor):
    """Used as `ThreadPoolExecutor` is, by one thread, which must shut it down.

    That class refuses work as soon as the main thread ends, and so kills a fit on any other.
    """

    def __init__(self, n_threads: int, name: str = "xpmlp") -> None:
        self._n_threads, self._name, self._cancelled = n_threads, name, False
        self._threads: list[threading.Thread] = []
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if len(self._threads) < self._n_threads:
            # Whoever needs a result waits for it, so the workers need not keep Python alive.
            thread = threading.Thread(target=self._work, name=self._name, daemon=True)
            try:
                thread.start()
                self._threads.append(thread)
            except RuntimeError:  # The system has no more threads, or Python will start none.
                self._n_threads = len(self._threads)
        future: Future[T] = _Future()
        if self._threads:
            self._tasks.put((future, partial(function, *args, **kwargs)))
        else:
            self._run(future, partial(function, *args, **kwargs))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._cancelled, self._n_threads = cancel_futures, 0
        self._tasks.put(None)
        while wait and self._threads and not sys.is_finalizing():
            thread = self._threads.pop()
            while thread.is_alive():
                thread.join(SECONDS_DEAF)

    def _work(self) -> None:
        while task := self._tasks.get():
            self._run(*task)
            del task  # Its result may be large.
        self._tasks.put(None)  # For the next worker.

    def _run(self, future: Future[T], function: Callable[[], T]) -> None:
        if self._cancelled:
            future.cancel()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)
