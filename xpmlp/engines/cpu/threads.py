"""Calling the driver, with helper threads when they pay."""

import ctypes
from collections import defaultdict
from functools import cache
from time import perf_counter

from xpmlp.compiler.storage import round_up
from xpmlp.engines.cpu.build import Build
from xpmlp.engines.cpu.costs import SLOW_STEP
from xpmlp.engines.cpu.driver import MAILBOX_LENGTH, Control
from xpmlp.engines.cpu.workspace import Workspace
from xpmlp.interrupts import signals_held
from xpmlp.pool import ThreadPool
from xpmlp.system import at_fork

# In vector multiply-adds, which take about 0.2 ns each.
WORTH_STARTING_THREADS = 5 * 10**5
SURE_TO_GAIN = 5 * 10**6
TRIAL = 10**7
SLICE = 2 * 10**8

STEPS_WANTED = int(Control.STEPS_WANTED)
_leader = cache(ctypes.CFUNCTYPE(None, ctypes.c_void_p))
_idle_crews: dict[int, list[int]] = defaultdict(list)
at_fork(after_in_child=_idle_crews.clear)  # Their helpers stayed in the parent.


class Team:
    """The threads of one run. They give the same bits as the leader alone, so only time decides.

    Where steps are short, helpers can lose more than they gain: the cores may be far apart, or
    busy, and that changes from second to second. So slices of steps are timed, and when helpers
    have lost, the leader takes a slice alone before they get another trial.
    """

    def __init__(self, built: Build, space: Workspace) -> None:
        self._built, self._space, self._leader = built, space, _leader(built.lead)
        self._seconds: dict[bool, float] = {}  # For a step, with helpers and without.
        self._work_alone = 0  # Still to do, before the next trial.

    def advance(self, steps: int) -> None:
        control, cost = self._space.control, self._built.cost
        if self._built.n_shares == 1 and cost < SLOW_STEP:
            self._lead(steps)
            return
        first = control[Control.STEPS_DONE]
        while left := first + steps - control[Control.STEPS_DONE]:
            control[Control.STOP] = 0
            if cost * left < WORTH_STARTING_THREADS:
                self._lead(left)
            elif cost >= SURE_TO_GAIN:
                self._lead_with_helpers(left)
            else:
                self._take_a_slice(left)

    def _take_a_slice(self, left: int) -> None:
        seconds, cost = self._seconds, self._built.cost
        if self._work_alone > 0 or seconds.keys() == {True}:
            helped, work = False, self._work_alone if self._work_alone > 0 else TRIAL
        else:
            helped, work = True, SLICE if seconds and seconds[True] < seconds[False] else TRIAL
        steps, began = min(left, -(-work // cost)), perf_counter()
        (self._lead_with_helpers if helped else self._lead)(steps)
        seconds[helped] = (perf_counter() - began) / steps
        lost = helped and seconds[True] >= seconds.get(False, float("inf"))
        self._work_alone = SLICE if lost else self._work_alone - steps * cost

    def _lead_with_helpers(self, steps: int) -> None:
        """Take steps with helpers; but only one slow step, so that signal handlers can run."""
        with Crew(self._space):
            if self._built.cost < SLOW_STEP:
                self._lead(steps)
                return
            # Python hears signals only on this thread, and outside compiled code. No handler may
            # raise, or read the state, while another thread still writes to the workspace. Most
            # signals do not end the step, or a timer could keep it from ever being finished.
            with signals_held(self._stop), ThreadPool(1) as pool:
                pool.submit(self._lead, 1).result()

    def _stop(self) -> None:
        self._space.control[Control.STOP] = 1

    def _lead(self, steps: int) -> None:
        self._space.control[STEPS_WANTED] = steps
        self._leader(self._space.control_address)


class Crew:
    """A `with` block in which a workspace has mailboxes for helpers that no other call uses."""

    def __init__(self, space: Workspace) -> None:
        self._control, self._size = space.control, 1 << (len(space.frames) - 1).bit_length()

    def __enter__(self) -> None:
        try:
            self._control[Control.CREW] = _idle_crews[self._size].pop()
        except IndexError:
            self._control[Control.CREW] = _new_crew(self._size)

    def __exit__(self, *error: object) -> None:
        crew, self._control[Control.CREW] = self._control[Control.CREW], 0
        _idle_crews[self._size].append(crew)


def _new_crew(n_shares: int) -> int:
    """The address of new mailboxes. They are never freed, since helpers outlive their call."""
    calloc = ctypes.pythonapi["PyMem_RawCalloc"]
    calloc.restype, calloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t] * 2
    if not (start := calloc(n_shares + 1, 8 * MAILBOX_LENGTH)):
        raise MemoryError
    return round_up(start, 128)
