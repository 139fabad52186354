"""Runs the engine's aarch64 code under qemu-user, on this process's memory.

It knows nothing of kernels, tapes or workspaces. Each function is given an address that can be
called here, and that starts `guest.c`, which borrows every page that the code turns out to touch.
"""

import ctypes
import mmap
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

QEMU, GCC, NM = "qemu-aarch64", "aarch64-linux-gnu-gcc", "aarch64-linux-gnu-nm"
PAGE, WORD, MOST_ARGUMENTS = mmap.PAGESIZE, 8, 8
FUNCTION = ctypes.CFUNCTYPE(*[ctypes.c_uint64] * (1 + MOST_ARGUMENTS))
ROOM_TO_GROW = 2**28


class Emulator:
    def __init__(self, folder: Path):
        self.errors = []
        """ctypes would swallow them."""
        self._folder, self._program = folder, folder / "guest"
        self._stubs = {}
        self._twins = None
        source = Path(__file__).with_name("guest.c")
        subprocess.run([GCC, "-O1", "-c", source, "-o", folder / "guest.o"], check=True)

    def link(self, code: bytes, symbol: str, target) -> int:
        """Stands in for the engine's linker."""

        def stub(*arguments):
            try:
                return self._call(self._address(symbol), *arguments)
            except Exception as error:
                self.errors.append(error)
                return 0

        if symbol not in self._stubs:
            (self._folder / f"{symbol}.o").write_bytes(code)
            self._stubs[symbol], self._twins = FUNCTION(stub), None
        return self._address(symbol)

    def _address(self, symbol):
        return ctypes.cast(self._stubs[symbol], ctypes.c_void_p).value

    def _call(self, *call):
        self._twins = twins = self._twins or self._linked()
        with TemporaryFile(buffering=0) as file, self._started(file) as guest:
            _tell(guest, file.fileno(), len(twins) // 2, *twins, *call)
            loans = Loans(file.fileno())
            while address := _hear(guest):
                _tell(guest, loans.lend(address))
            loans.take_back()
            return _hear(guest)

    def _linked(self):
        """Each function's address here, and then in the guest."""
        objects = self._folder.glob("*.o")
        command = [GCC, "-no-pie", "-static", *objects, "-lm"]
        subprocess.run([*command, "-o", self._program], check=True)
        lines = subprocess.check_output([NM, "-gP", "--defined-only", self._program], text=True)
        found = {name: int(place, 16) for name, _, place, *_ in map(str.split, lines.splitlines())}
        return [x for symbol in self._stubs for x in (self._address(symbol), found[symbol])]

    @contextmanager
    def _started(self, file):
        """Addresses are drawn at random, so now and then qemu's own are too near to ours."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pass_fds": [file.fileno()]}
        for _ in range(10):
            with subprocess.Popen([QEMU, self._program], cwd=self._folder, **pipes) as guest:
                try:
                    _hear(guest)
                    (low, high), (start, end) = _mapped(guest.pid), _mapped("self")[:, :, None]
                    if not ((low - ROOM_TO_GROW < end) & (start < high + ROOM_TO_GROW)).any():
                        yield guest
                        return
                finally:
                    guest.kill()
        raise RuntimeError("qemu keeps getting this process's addresses. Turn ASLR on.")


class Loans:
    """Copies of this process's pages, in a file."""

    def __init__(self, descriptor):
        self._file, self._lent = descriptor, {}

    def lend(self, address):
        """The place in the file of the page that holds `address`."""
        start = address - address % PAGE
        if start not in self._lent:
            place, page = len(self._lent) * PAGE, (ctypes.c_uint8 * PAGE).from_address(start)
            try:
                os.pwrite(self._file, page, place)
            except OSError:
                raise AssertionError(f"The code touched {address:#x}, which is not its.") from None
            self._lent[start] = place, np.frombuffer(page, np.uint8), self._read(place)
        return self._lent[start][0]

    def take_back(self):
        """Only the bytes that were changed: Python has gone on using the rest."""
        for place, page, before in self._lent.values():
            after = self._read(place)
            np.copyto(page, after, where=after != before)

    def _read(self, place):
        return np.frombuffer(os.pread(self._file, PAGE, place), np.uint8)


def _tell(guest, *words):
    guest.stdin.write(np.array(words, np.uint64).tobytes())
    guest.stdin.flush()


def _hear(guest):
    word = guest.stdout.read(WORD)
    assert len(word) == WORD, f"The emulated code crashed, with status {guest.wait()}."
    return int.from_bytes(word, "little")


def _mapped(process):
    lines = Path(f"/proc/{process}/maps").read_text().splitlines()
    spans = (line.split()[0].split("-") for line in lines if "[vsyscall]" not in line)
    return np.array([[int(end, 16) for end in span] for span in spans]).T
