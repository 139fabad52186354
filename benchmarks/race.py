"""Timing contenders in turn, so that a noisy machine treats them alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from benchmarks.contenders import Contender

HOPELESS, OUT_OF_THE_RUNNING = 2.5, 1.5
"""A setting this many times slower than its rival is dropped: at once, and after two rounds."""

Best = dict[str, tuple[float, Contender]]
"""Each column's least seconds for one repeat, and the setting that gave it."""


@dataclass(frozen=True)
class Race:
    contenders: list[Contender]
    """xpmlp is the first."""
    rounds: int
    seconds: float
    """About how long each timing lasts."""
    thorough: bool = True
    """If not, a peer's rival is the fastest peer of all, and slow work gets fewer rounds."""

    def among(self, wanted: Callable[[Contender], object]) -> "Race":
        """With xpmlp, and the peers that are wanted."""
        ours, *peers = self.contenders
        return replace(self, contenders=[ours, *filter(wanted, peers)])

    def best(self, task: Callable, *arguments: object) -> Best:
        """`task` takes `arguments` and a number of repeats, and returns the seconds for all."""
        timers = {c: partial(c.run, task, *arguments) for c in self.contenders}
        times = {c: timer(1) for c, timer in timers.items()}  # Compiling, if any is left to do.
        times = {c: min(times[c], self._estimate(timer)) for c, timer in timers.items()}
        for done in range(self.rounds):
            for c in self._running(times, HOPELESS if done < 2 else OUT_OF_THE_RUNNING):
                if self.thorough or (done + 2) * times[c] < 2 * self.rounds * self.seconds:
                    repeats = max(1, round(self.seconds / times[c]))
                    times[c] = min(times[c], timers[c](repeats) / repeats)
        return {c.column: (times[c], c) for c in sorted(times, key=times.get, reverse=True)}

    def _estimate(self, timer: Callable[[int], float]) -> float:
        repeats = 1
        while (seconds := timer(repeats)) < self.seconds / 8:
            repeats *= max(2, int(self.seconds / 4 / seconds))
        return seconds / repeats

    def _running(self, times: dict[Contender, float], margin: float) -> list[Contender]:
        def group(c: Contender) -> object:
            return c.column if self.thorough else c is self.contenders[0]

        rivals = {group(c): times[c] for c in sorted(times, key=times.get, reverse=True)}
        return [c for c, seconds in times.items() if seconds < margin * rivals[group(c)]]


class Table:
    """Prints a row of times for each race as it ends, with xpmlp's lead over the fastest peer."""

    def __init__(self, title: str, race: Race, labels: Sequence[object] = ()) -> None:
        """`labels` are those of the rows to come, if any may be long."""
        self._columns = list(dict.fromkeys(c.column for c in race.contenders))
        self._width = max(40, *(len(str(label)) + 1 for label in (title, *labels)))
        self.ratios: list[float] = []
        print()
        self._print(title, self._columns, "  ratio  fastest peer" * (len(self._columns) > 1))

    def add(self, label: str, best: Best, per: int = 1, note: str = "") -> None:
        """Times are shown in microseconds, divided by `per`."""
        times = {column: seconds / per * 1e6 for column, (seconds, _) in best.items()}
        cells = {column: f"{t:,.{int(t < 1000)}f}" for column, t in times.items()}
        lead = ""
        if peers := [entry for column, entry in best.items() if column != "xpmlp"]:
            seconds, peer = min(peers, key=lambda b: b[0])
            self.ratios.append(seconds / best["xpmlp"][0])
            lead = f"{self.ratios[-1]:6.2f}x  {peer!s:24}"
        self._print(label, [cells.get(c, "-") for c in self._columns], f"{lead}  {note}")

    def _print(self, label: str, cells: list[str], rest: str) -> None:
        line = label.ljust(self._width) + "".join(f"{cell:>12}" for cell in cells) + rest
        print(line.rstrip(), flush=True)
