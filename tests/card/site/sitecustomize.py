"""Plug the software card in when CuPy is first imported. Only this process's memory is changed."""

import ctypes
import json
import mmap
import os
import struct
import sys


class PlugIn:
    def find_spec(self, name, path=None, target=None):
        if name == "cupy_backends" and not hasattr(self, "card"):
            folder = os.environ["SOFTWARE_CARD"]
            self.card = ctypes.CDLL(os.path.join(folder, "libcuda.so.1"))
            with open(os.path.join(folder, "redirects.json")) as file:
                for library, offsets in json.load(file).items():
                    # A handle is a `struct link_map`, which begins with where the library lies.
                    base = ctypes.c_uint64.from_address(ctypes.CDLL(library)._handle).value
                    for function, offset in offsets.items():
                        _redirect(base + offset, self.card[function])


def _redirect(address, function):
    """Begin the function at `address` with a jump to another: `mov rax, function; jmp rax`."""
    jump = struct.pack(
        "<2sQ2s", b"\x48\xb8", ctypes.cast(function, ctypes.c_void_p).value, b"\xff\xe0"
    )
    page = address - address % mmap.PAGESIZE
    span = ctypes.c_void_p(page), ctypes.c_size_t(address + len(jump) - page)
    if ctypes.CDLL(None).mprotect(*span, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC):
        raise OSError("The software card may not write to the code of CUDA's libraries.")
    ctypes.memmove(address, jump, len(jump))


if "SOFTWARE_CARD" in os.environ:
    sys.meta_path.insert(0, PlugIn())
