"""A software card: the real CuPy, NVRTC and PTX, run with no GPU.

    .venv-cupy/bin/python -m tests.card script.py        as an sm_90 card
    .venv-cupy/bin/python -m tests.card --sm 75 -m pytest tests/gpu

The card stands in for the CUDA driver and runtime, and for cuBLAS's products. It has two devices.
An access out of bounds, a barrier that part of a block misses, and a race between streams are
faults, which the host hears of as an error when it next waits. CuPy's pool hides the ends of its
arrays, so exact bounds need `cupy.cuda.using_allocator(None)`.

This module reads and sets the card from within such a process:

    with card.counting() as counts:
        net.predict(x)
    print(counts.launches, counts.waits, counts.instructions["fma.f32"])
"""

import ctypes
import os
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

ORDERS = "by warps", "forwards", "backwards"


@dataclass
class Counts:
    launches: int = 0
    """Kernels and products that the host launched one by one."""
    graphs: int = 0
    """Launches of a whole graph."""
    kernels: int = 0
    """Kernels and products that ran, in a graph or not."""
    products: int = 0
    """Products by cuBLAS or cuBLASLt that ran."""
    waits: int = 0
    """Calls that held the host until work was done which it had not already waited for."""
    uploads: int = 0
    downloads: int = 0
    copies: int = 0
    """Copies from a card to a card."""
    allocated_bytes: int = 0
    """Bytes from `cudaMalloc`, whether or not they were freed again."""
    pinned_bytes: int = 0
    """Bytes from `cudaHostAlloc`, whether or not they were freed again."""
    instructions: Counter = field(default_factory=Counter)
    """PTX instructions, once for each thread, by kinds such as "fma.f32", "ld.shared" and "bar"."""


def is_present() -> bool:
    return "SOFTWARE_CARD" in os.environ


@contextmanager
def counting():
    """Gives `Counts` of the work inside the block, which are filled in when it ends."""
    counts, before = Counts(), _totals()
    yield counts
    for name, total in (_totals() - before).items():
        if name.startswith("instruction:"):
            counts.instructions[name.removeprefix("instruction:")] = total
        else:
            setattr(counts, name, total)


def in_order(order: str):
    """Run blocks and threads "forwards" or "backwards", each thread alone up to a barrier."""
    return _setting(ctypes.c_int.in_dll(library(), "card_order"), ORDERS.index(order))


def with_memory(size: int):
    """Give each device this many bytes in all."""
    return _setting(ctypes.c_uint64.in_dll(library(), "card_memory_bytes"), size)


def take_fault() -> str:
    """The first fault since the last call, or "". The card then works again."""
    return library().card_take_fault().decode()


@cache
def library() -> ctypes.CDLL:
    card = ctypes.CDLL(os.path.join(os.environ["SOFTWARE_CARD"], "libcuda.so.1"))
    card.card_counts.restype = card.card_take_fault.restype = ctypes.c_char_p
    return card


def _totals() -> Counter:
    lines = library().card_counts().decode().splitlines()
    return Counter({name: int(total) for name, total in map(str.split, lines)})


@contextmanager
def _setting(variable, value):
    before, variable.value = variable.value, value
    try:
        yield
    finally:
        variable.value = before
