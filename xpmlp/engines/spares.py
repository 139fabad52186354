"""Working memory that finished calls leave for the next, under one limit for the whole process."""

from collections.abc import Hashable
from typing import Any

MOST_BYTES, MOST_SPARES = 2**28, 64


class Spares:
    """Workspaces and functions that no call is using, the latest last. Each has a `size`.

    Setting one up takes longer than a small run, and first touching its pages longer than a step.
    Each change is one operation on a dict, so threads and finalisers need no lock.
    """

    def __init__(self) -> None:
        self.kept: dict[Hashable, Any] = {}

    def take(self, key: Hashable) -> Any:
        """The spare under `key`, which is then the caller's alone, or None."""
        return self.kept.pop(key, None)

    def leave(self, key: Hashable, spare: Any) -> None:
        """Keep `spare`, and drop the oldest others until all fit."""
        # An eighth is set aside for small ones, which then need no counting.
        room, small = MOST_BYTES * 7 // 8, MOST_BYTES // 8 // MOST_SPARES
        if (size := spare.size) > room:
            return
        if size > small or len(self.kept) >= MOST_SPARES:
            for count, (other, kept) in enumerate(reversed(self.kept.copy().items()), 2):
                size += kept.size
                if size > room or count > MOST_SPARES:
                    self.kept.pop(other, None)
        self.kept[key] = spare

    def drop(self, kind: type) -> None:
        """Drop every spare of this class."""
        for key, spare in self.kept.copy().items():
            if isinstance(spare, kind):
                self.kept.pop(key, None)


SPARES = Spares()
