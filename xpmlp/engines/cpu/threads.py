"""Calling the driver, with helper threads when they pay.

Threads last for one call, so none is left idle, and a fork finds none.
"""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from time import perf_counter

from xpmlp.arrays import Array
from xpmlp.engines.cpu.build import Build
from xpmlp.engines.cpu.costs import SLOW_STEP
from xpmlp.engines.cpu.driver import Control
from xpmlp.engines.cpu.workspace import Workspace, address
from xpmlp.interrupts import interrupts_held

# In vector multiply-adds, which take about 0.2 ns each.
WORTH_STARTING_THREADS = 3 * 10**6
SURE_TO_GAIN = 5 * 10**6
TRIAL = 10**7
SLICE = 2 * 10**8

_leader = cache(ctypes.CFUNCTYPE(None, ctypes.c_void_p))
_helper = cache(ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p))


class Team:
    """The threads of one run. They give the same bits as the leader alone, so only time decides.

    Where steps are short, helpers can lose more than they gain: the cores may be far apart, or
    busy, and that changes from second to second. So slices of steps are timed, and when helpers
    have lost, the leader takes a slice alone before they get another trial.
    """

    def __init__(self, built: Build, space: Workspace) -> None:
        self._built, self._space = built, space
        self._seconds: dict[bool, float] = {}  # For a step, with helpers and without.
        self._work_alone = 0  # Still to do, before the next trial.

    def advance(self, steps: int) -> None:
        control, cost = self._space.control, self._built.cost
        control[Control.FIRST_STEP] = first = control[Control.STEPS_DONE]
        no_use_for_threads = self._built.n_shares == 1 and cost < SLOW_STEP
        while left := first + steps - control[Control.STEPS_DONE]:
            control[Control.STOP] = 0
            if cost * left < WORTH_STARTING_THREADS or no_use_for_threads:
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
        # Nothing may be raised here while a thread still writes to the workspace.
        with interrupts_held(self._stop), ThreadPoolExecutor(self._built.n_shares) as pool:
            try:
                for frame in self._space.frames[1:]:
                    pool.submit(self._help, frame)
                if self._built.cost < SLOW_STEP:
                    self._lead(steps)
                else:  # Python hears Ctrl-C only on this thread, and outside compiled code.
                    pool.submit(self._lead, steps).result()
            finally:
                self._stop()

    def _stop(self) -> None:
        self._space.control[Control.STOP] = 1

    def _lead(self, steps: int) -> None:
        self._space.control[Control.STEPS_WANTED] = steps
        _leader(self._built.lead)(self._space.control_address)

    def _help(self, frame: Array) -> None:
        _helper(self._built.help)(self._space.control_address, address(frame))
