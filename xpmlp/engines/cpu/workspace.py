"""The memory that one run of a compiled program works in."""

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.compiler.storage import round_up
from xpmlp.compiler.trace import Input
from xpmlp.engines.cpu.build import Build
from xpmlp.engines.cpu.driver import Control
from xpmlp.engines.cpu.tape import Slot

PAGE, HUGE_PAGE = 2**12, 2**21
WORDS_APART = 32  # So that no two threads' integers share a cache line, or its neighbour.


class Workspace:
    """The arena, each share's scratch memory and frame, and the driver's control words."""

    def __init__(self, built: Build) -> None:
        layout, n_shares, self._tape = built.layout, built.n_shares, built.tape
        self._words = built.tape.words.copy()
        self.constants: Array = None
        arena, scratch = round_up(layout.arena_bytes, PAGE), round_up(layout.scratch_bytes, PAGE)
        self.memory = allocate(arena + n_shares * scratch)
        self.size = self.memory.size
        self.logs: Arrays = {}
        """Room for a run's logs, which the next run of the same program takes over."""

        head = round_up(max(Control) + 1, WORDS_APART)
        length = round_up(Slot.OUTSIDE + len(layout.outside), WORDS_APART)
        words = allocate(8 * (head + n_shares * length)).view(np.int64)
        words[:] = 0
        self.control, self.frames = words[:head].data, words[head:].reshape(n_shares, length)
        self.frames[:, Slot.CONTROL] = self.control_address = address(words)
        self.frames[:, Slot.ARENA] = start = address(self.memory)
        self.frames[:, Slot.SCRATCH] = start + arena + scratch * np.arange(n_shares)
        for slot, value in {
            Control.TAPE: address(self._words),
            Control.FRAMES: address(self.frames),
            Control.N_FRAMES: n_shares,
            Control.FRAME_LENGTH: length,
            Control.WORK: built.work,
            Control.LEAD: built.lead,
            Control.HELP: built.help,
        }.items():
            self.control[slot] = value

        def view(given: Input) -> Array:
            buffer = layout.named[given.name]
            strides = (buffer.stride * buffer.itemsize, buffer.itemsize)[2 - len(given.shape) :]
            shape = tuple(n for n in given.shape if isinstance(n, int))
            return np.ndarray(shape, given.dtype, self.memory, buffer.offset, strides)

        self.state = {given.name: view(given) for given in built.inputs if given.kind == "state"}
        """Views of the state's arrays, among their padding."""
        self.addresses = {
            name: self.frames[:, layout.named[name].origin] for name in layout.outside
        }
        """Where every frame holds the address of each array that is outside."""

    def set_constants(self, constants: Array) -> None:
        """Write the bits of the graph's constants, one int64 a slot, into this copy of the tape."""
        self._words[self._tape.places] = constants[self._tape.slots]
        self.constants = constants


def allocate(size: int) -> Array:
    """Aligned bytes. From 4 MiB up NumPy asks for huge pages, which products run faster on."""
    alignment = HUGE_PAGE if size >= HUGE_PAGE // 2 else 128
    memory = np.empty(round_up(size, alignment) + alignment, np.uint8)
    start = -address(memory) % alignment
    return memory[start : start + size]


def address(array: Array) -> int:
    return int(array.ctypes.data)
