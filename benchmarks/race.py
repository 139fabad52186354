"""Timing contenders in turn, so that a noisy machine treats them alike."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.contenders import Contender

OUT_OF_THE_RUNNING = 1.5
"""A setting this many times slower than its column's best, after two rounds, is dropped."""


@dataclass(frozen=True)
class Race:
    contenders: list[Contender]
    rounds: int
    seconds: float
    """About how long each timing lasts."""

    def best(self, task: Callable, *arguments: object) -> dict[str, tuple[float, Contender]]:
        """Each column's least seconds for one repeat, and the setting that gave it.

        `task` takes `arguments` and then a number of repeats, and returns the seconds for all.
        """
        timers = {c: partial(c.run, task, *arguments) for c in self.contenders}
        repeats = {c: self._repeats(timer) for c, timer in timers.items()}
        times = dict.fromkeys(timers, float("inf"))
        for done in range(1, self.rounds + 1):
            for c in times:
                times[c] = min(times[c], timers[c](repeats[c]) / repeats[c])
            slowest_first = sorted(times, key=times.get, reverse=True)
            best = {c.column: (times[c], c) for c in slowest_first}
            if done >= 2:
                times = {
                    c: t for c, t in times.items() if t < OUT_OF_THE_RUNNING * best[c.column][0]
                }
        return best

    def _repeats(self, timer: Callable[[int], float]) -> int:
        timer(1)  # Whatever has to be compiled is compiled now.
        repeats = 1
        while (seconds := timer(repeats)) < self.seconds / 4:
            repeats *= max(2, int(self.seconds / 2 / seconds))
        return max(1, round(repeats * self.seconds / seconds))


class Table:
    """Prints a row of times for each race as it ends, with xpmlp's lead over the fastest peer."""

    def __init__(self, title: str, race: Race) -> None:
        self._columns = list(dict.fromkeys(c.column for c in race.contenders))
        self.ratios: list[float] = []
        self._print(f"\n{title:40}", self._columns, "  ratio  fastest peer" * self._has_peers)

    def add(self, label: str, best: dict, per: int = 1, note: str = "") -> None:
        """Times are shown in microseconds, divided by `per`."""
        times = {column: seconds / per * 1e6 for column, (seconds, _) in best.items()}
        cells = {column: f"{t:,.{int(t < 1000)}f}" for column, t in times.items()}
        lead = ""
        if peers := [entry for column, entry in best.items() if column != "xpmlp"]:
            seconds, peer = min(peers, key=lambda b: b[0])
            self.ratios.append(seconds / best["xpmlp"][0])
            lead = f"{self.ratios[-1]:6.2f}x  {peer!s:24}"
        self._print(
            f"{label:40}", [cells.get(c, "failed") for c in self._columns], f"{lead}  {note}"
        )

    @property
    def _has_peers(self) -> bool:
        return len(self._columns) > 1

    def _print(self, label: str, cells: list[str], rest: str) -> None:
        print((label + "".join(f"{cell:>9}" for cell in cells) + rest).rstrip(), flush=True)
