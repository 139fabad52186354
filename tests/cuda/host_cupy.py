"""The part of CuPy that the engine uses, on the host. It refuses what the real one would.

Work is queued on its stream and runs only when the host waits, so a missing wait shows, and so
does an array that is freed while a launch still needs it.
"""

import ctypes
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np

HERE = Path(__file__).parent
FLAGS = ["-shared", "-fPIC", "-O1", "-g1", "-w", "-fsanitize=address", "-fcf-protection=none"]
POISON = 0xFF


class Stream:
    def __init__(self, card, legacy=False):
        self.card, self.legacy, self.ptr = card, legacy, len(card.streams)
        self.queue, self.captured = [], None
        card.streams.append(self)

    def __enter__(self):
        self.card.current.append(self)
        return self

    def __exit__(self, *_):
        self.card.current.pop()

    def enqueue(self, action):
        (self.queue if self.captured is None else self.captured).append(action)

    def synchronize(self):
        assert self.captured is None, "a stream cannot be waited for while it is captured"
        self.card.events.append("wait")
        while self.queue:
            self.queue.pop(0)()

    def begin_capture(self):
        assert not self.legacy, "the default stream cannot be captured"
        self.captured = []

    def end_capture(self):
        actions, self.captured = self.captured, None

        def launch(stream):
            self.card.events.append("graph")
            stream.queue += actions

        return SimpleNamespace(launch=launch)


class Array(np.ndarray):
    """Whatever reads or writes it from Python first waits for the current stream."""

    card = None

    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)

    def get(self):
        self.card.current[-1].synchronize()
        return np.array(self)

    copy = get

    def set(self, array):
        assert (array.shape, array.dtype) == (self.shape, self.dtype)
        self[...] = array

    def __setitem__(self, key, value):
        self.card.current[-1].synchronize()
        super().__setitem__(key, value)


class Kernel:
    max_dynamic_shared_size_bytes = 48 * 2**10

    def __init__(self, card, function):
        self.card, self.function = card, function

    def __call__(self, grid, block, arguments, shared_mem=0):
        card = self.card
        assert 0 < grid[0] < 2**31
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= card.shared_limit
        assert all(isinstance(x, Array | np.int64) for x in arguments)
        words = [x.data.ptr if isinstance(x, Array) else int(x) for x in arguments]
        packed = (ctypes.c_longlong * len(words))(*words), ctypes.c_size_t(len(words))
        shape = grid[0], block[0], shared_mem
        card.current[-1].enqueue(
            lambda: card.runtime.launch(
                self.function, *packed, *shape, ctypes.c_bool(card.backwards)
            )
        )
        if card.current[-1].captured is None:
            card.events.append("launch")


class HostCupy:
    def __init__(self, folder, shared_limit):
        self.folder, self.shared_limit = folder, shared_limit
        self.backwards = False
        self.streams, self.events = [], []
        self.current = [Stream(self, legacy=True)]
        self.runtime = self._compile((HERE / "host.cpp").read_text(), mode=ctypes.RTLD_GLOBAL)
        self._array = type("Array", (Array,), {"card": self})
        device = SimpleNamespace(id=0, attributes={"MaxSharedMemoryPerBlockOptin": shared_limit})
        self.cuda = SimpleNamespace(
            Device=lambda card=0: device,
            Stream=lambda non_blocking: Stream(self),
            get_current_stream=lambda: self.current[-1],
        )

    def empty(self, shape, dtype):
        assert self.current[-1].captured is None, "a graph must not depend on the memory pool"
        array = np.empty(shape, dtype)
        array.reshape(-1).view(np.uint8)[:] = POISON
        return array.view(self._array)

    def ascontiguousarray(self, array, dtype):
        return np.array(array, dtype, order="C").view(self._array)

    def RawModule(self, code, options):
        names = re.findall(r"__global__ void (?:__launch_bounds__\(.*?\) )?(\w+)\(", code)
        entry = 'extern "C" void run_{0}(const long long* w, size_t n) {{ call({0}, w, n); }}'
        source = "\n".join(['#include "host.hpp"', code, *map(entry.format, names)])
        library = self._compile(source, *(option.replace("--", "-") for option in options))
        return SimpleNamespace(get_function=lambda name: Kernel(self, library[f"run_{name}"]))

    def _compile(self, source, *options, mode=ctypes.RTLD_LOCAL):
        path = self.folder / f"{len(list(self.folder.iterdir()))}.cpp"
        path.write_text(source)
        command = ["g++", *FLAGS, *options, f"-I{HERE}", path, "-o", path.with_suffix(".so")]
        subprocess.run(["env", "-u", "LD_PRELOAD", *command], check=True)
        return ctypes.CDLL(path.with_suffix(".so"), mode)
