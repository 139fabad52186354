"""Training several networks at once. A thread for each gains more than several for each step."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

from xpmlp.engines import Launcher
from xpmlp.machine import default_threads
from xpmlp.pool import ThreadPool

Tick = Callable[[float, float], None]
"""Takes the epochs done since its last call, and the latest loss. It raises to stop its caller."""


class _Stopped(Exception):
    """Another thread has met an error, or Ctrl-C."""


def ticking(
    show: Callable[[float, float], None] | None, stop: threading.Event | None = None
) -> Tick:
    """A `Tick` that tells `show` of all its callers' epochs, and ends each once `stop` is set."""
    lock, done = threading.Lock(), 0.0

    def tick(epochs: float, loss: float) -> None:
        nonlocal done
        if stop and stop.is_set():
            raise _Stopped
        if show:
            with lock:
                show(done := done + epochs, loss)

    return tick


def side_by_side(
    tasks: Sequence[Callable[[Launcher, Tick], object]],
    launcher: Launcher,
    show: Callable[[float, float], None] | None,
) -> None:
    """Call each task with its share of the launcher's threads. `show` hears of all their epochs."""
    threads = 1 if launcher.backend.on_gpu else launcher.n_threads or default_threads()
    n_workers = max(min(threads, len(tasks)), 1)
    share, queue = replace(launcher, n_threads=threads // n_workers), iter(tasks)
    stop = threading.Event()
    tick = ticking(show, stop)

    def work() -> None:
        try:
            while not stop.is_set() and (task := next(queue, None)):
                task(share, tick)
        except _Stopped:
            pass
        except BaseException:
            stop.set()
            raise

    if n_workers == 1:  # This thread has the stream that the caller chose for a GPU.
        return work()
    pool = ThreadPool(n_workers)
    try:
        for future in [pool.submit(work) for _ in range(n_workers)]:
            future.result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
