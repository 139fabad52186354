"""The progress bar."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from xpmlp.forks import forks_held


@contextmanager
def progress_bar(
    epochs: int, shown: bool | None
) -> Iterator[Callable[[float, float], None] | None]:
    """Yields a function to call with the epochs done and the latest loss, or None for no bar."""
    if not (_someone_is_watching() if shown is None else shown):
        yield None
        return

    with forks_held():
        from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # Otherwise tqdm leaves a thread behind.

    layout = "epoch {n:.0f}/{total} |{bar}| {elapsed}<{remaining}{postfix}"
    # Left to measure a terminal that reports a size of zero, tqdm draws nothing.
    columns, lines = shutil.get_terminal_size()
    with Bar(total=epochs, bar_format=layout, miniters=0, ncols=columns - 1, nrows=lines) as bar:

        def report(done: float, loss: float) -> None:
            bar.set_postfix_str(f"loss {loss:.4g}", refresh=False)
            bar.n = done
            bar.update(0)

        yield report


def _someone_is_watching() -> bool:
    """Whether stderr is a terminal or a notebook's cell, and not a file or a pipe."""
    in_notebook = any(kind.__module__.startswith("ipykernel") for kind in type(sys.stderr).__mro__)
    return in_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
