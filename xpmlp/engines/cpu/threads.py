"""Calling the driver, with helper threads when they pay.

Threads last for one call, so none is left idle, and a fork finds none.
"""

import ctypes
import math
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

from xpmlp.arrays import Array
from xpmlp.engines.cpu.build import Build
from xpmlp.engines.cpu.driver import Control

# In vector multiply-adds, which take about 0.2 ns each.
WORTH_STARTING_THREADS = 3 * 10**6
SURE_TO_GAIN = 5 * 10**6
SLOW_STEP = 5 * 10**8
TRIAL = 10**7
SLICE = 2 * 10**8

Leader = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
Helper = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


class Team:
    """The threads of one run. They give the same bits as the leader alone, so only time decides.

    Where steps are short, helpers can lose more than they gain: the cores may be far apart, or
    busy, and that changes from second to second. So each slice of steps is timed, and after one
    that was slower than the leader alone, the leader takes the next alone.
    """

    def __init__(self, built: Build, control: Array, frames: Array) -> None:
        self._built, self._control, self._frames = built, control, frames
        self._alone = self._together = math.inf  # Seconds a step.

    def advance(self, steps: int) -> None:
        built, control = self._built, self._control
        goal = control[Control.STEPS_DONE] + steps
        control[Control.FIRST_STEP], control[Control.STOP] = control[Control.STEPS_DONE], 0
        if built.cost * steps < WORTH_STARTING_THREADS or (built.n_shares == 1 and not self._slow):
            self._lead(steps)
        elif built.cost >= SURE_TO_GAIN:
            self._lead_with_helpers(steps)
        while left := int(goal - control[Control.STEPS_DONE]):
            self._take_a_slice(left)

    @property
    def _slow(self) -> bool:
        return self._built.cost >= SLOW_STEP

    def _take_a_slice(self, left: int) -> None:
        untried = math.isinf(self._alone) or math.isinf(self._together)
        steps = min(left, -(-(TRIAL if untried else SLICE) // self._built.cost))
        began = perf_counter()
        if math.isinf(self._together) or self._together < self._alone < math.inf:
            self._lead_with_helpers(steps)
            self._together = (perf_counter() - began) / steps
        else:
            self._lead(steps)
            self._alone = (perf_counter() - began) / steps
            self._together = self._together if untried else math.inf

    def _lead_with_helpers(self, steps: int) -> None:
        with ThreadPoolExecutor(self._built.n_shares) as pool:
            try:
                for frame in self._frames[1:]:
                    pool.submit(self._help, frame)
                if self._slow:  # Python hears Ctrl-C only on this thread, outside compiled code.
                    pool.submit(self._lead, steps).result()
                else:
                    self._lead(steps)
            finally:
                self._control[Control.STOP] = 1
        self._control[Control.STOP] = 0

    def _lead(self, steps: int) -> None:
        self._control[Control.STEPS_WANTED] = steps
        Leader(self._built.lead)(address(self._control))

    def _help(self, frame: Array) -> None:
        Helper(self._built.help)(address(self._control), address(frame))


def address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])
