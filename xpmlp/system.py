"""All that differs between systems: Windows on one side, and Linux and macOS on the other."""

import ctypes
import errno
import os
import platform
import secrets
import shutil
import stat
import sys
import sysconfig
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xpmlp.engines.cpu.ir import Function, Value
    from xpmlp.engines.cpu.memory import Pointer

SECONDS_TO_LET_GO = 2.0
REGISTRY_KEY = r"Software\xpmlp"
ACCESS_LIST = 4  # DACL_SECURITY_INFORMATION
PIPE_ERRORS = 109, 232, 233  # ERROR_BROKEN_PIPE, ERROR_NO_DATA and ERROR_PIPE_NOT_CONNECTED
CORE_WORDS = 16

if sys.platform == "win32":
    import msvcrt
    import winreg

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _security = ctypes.WinDLL("advapi32", use_last_error=True)


# The process


def usable_cpus() -> int:
    """How many CPUs this process's affinity allows."""
    if sys.platform == "win32":
        ours, every, this_process = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_void_p(-1)
        _kernel.GetProcessAffinityMask(this_process, ctypes.byref(ours), ctypes.byref(every))
        if ours.value != every.value:  # A mask covers only one group of 64 CPUs.
            return ours.value.bit_count()
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def physical_memory() -> int:
    """The machine's memory, in bytes."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # A MEMORYSTATUSEX: its own size, then the total.
        _check(_kernel.GlobalMemoryStatusEx(status))
        return int(status[1])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def at_fork(**handlers: Callable[[], object]) -> None:
    """`os.register_at_fork`, where a process can fork."""
    if sys.platform != "win32":
        os.register_at_fork(**handlers)


# Files


def open_warily(path: str, flags: int) -> int:
    """An `opener` for a place that others may write to. A file that it makes is private."""
    if sys.platform != "win32":
        flags |= os.O_NOFOLLOW | os.O_NONBLOCK  # A link could lead anywhere, and a pipe could wait.
    return os.open(path, flags, 0o600)


def others_can_write(facts: os.stat_result) -> bool:
    """Whether a file's owner and mode let another user write it. See `user_secret` for Windows."""
    if sys.platform == "win32":
        return False
    return facts.st_uid != os.geteuid() or bool(facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def user_secret() -> bytes:
    """A key to sign files with, where their mode does not tell who wrote them. Elsewhere, empty.

    It is kept in the user's part of the registry, which other users cannot read.
    """
    if sys.platform == "win32":
        return _secret_in_registry()
    return b""


def copy_permissions(source: Path, target: Path) -> None:
    """Let those, and only those, who may use the file `source` use `target`."""
    if sys.platform != "win32":
        shutil.copymode(source, target)
    elif (wanted := _access_list(source)) and wanted != _access_list(target):
        _check(_security.SetFileSecurityW(str(target), ACCESS_LIST, wanted))


def replace(source: Path, target: Path) -> None:
    """`os.replace`. Windows refuses while either file is open, so a reader gets time to finish."""
    deadline = time.monotonic() + SECONDS_TO_LET_GO
    while sys.platform == "win32" and time.monotonic() < deadline:
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(0.01)
    return os.replace(source, target)


def is_closed_pipe(error: Exception) -> bool:
    """Whether `error` says that stdout's reader has gone, as it does after `| head`."""
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        # Many faults have that number there. Writing nothing asks the pipe itself.
        stdout, written = ctypes.c_void_p(msvcrt.get_osfhandle(1)), ctypes.c_uint32()
        is_open = _kernel.WriteFile(stdout, b"", 0, ctypes.byref(written), None)
        return not is_open and ctypes.get_last_error() in PIPE_ERRORS
    return isinstance(error, BrokenPipeError)


if sys.platform == "win32":

    def _secret_in_registry() -> bytes:
        with winreg.CreateKey(winreg.HKEY_CURRENT_USER, REGISTRY_KEY) as key:
            with suppress(FileNotFoundError):
                if isinstance(secret := winreg.QueryValueEx(key, "secret")[0], bytes):
                    return secret
            winreg.SetValueEx(key, "secret", 0, winreg.REG_BINARY, new := secrets.token_bytes(32))
            return new

    def _access_list(path: Path) -> bytes:
        """Who may use a file. It is empty on a drive that does not say."""
        size = ctypes.c_uint32()
        _security.GetFileSecurityW(str(path), ACCESS_LIST, None, 0, ctypes.byref(size))
        found = ctypes.create_string_buffer(size.value)
        told = _security.GetFileSecurityW(str(path), ACCESS_LIST, found, size, ctypes.byref(size))
        return found.raw if told else b""

    def _check(succeeded: int) -> None:
        if not succeeded:
            raise ctypes.WinError(ctypes.get_last_error())


# Generated code. It asks the target's triple, since tests compile for other systems.


def runs_generated_code() -> bool:
    """Whether the CPU engine can write code for this process."""
    if sys.platform == "win32":  # The machine may be an ARM one that emulates x86-64.
        return sysconfig.get_platform() == "win-amd64"
    return os.name == "posix" and platform.machine() in ("x86_64", "aarch64", "arm64")


def library_functions() -> dict[str, int]:
    """The addresses of the C functions that generated code calls, and LLVM could mistake.

    A Windows process holds several C libraries, and LLVM would take whichever was loaded last.
    """
    if sys.platform != "win32":
        return {}
    library = ctypes.CDLL("ucrtbase")
    names = "_beginthreadex", "cos", "cosf", "pow", "powf", "sin", "sinf"
    return {name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names}


def start_thread(triple: str, routine: "Value", argument: "Value", room: "Pointer") -> "Value":
    """Write code that runs `routine(argument)` on a new thread, and says whether that started.

    Nobody waits for the thread. The code may overwrite `1 + CORE_WORDS` integers at `room`.
    """
    f = routine.f
    null, zero = f.constant(0).reinterpret("ptr", "inttoptr"), f.constant(0, "int32")
    if "windows" in triple:
        thread = f.call("_beginthreadex", [null, zero, routine, argument, zero, null], "int64")
        with f.when(started := thread.differs(0)):
            f.call("CloseHandle", [thread], "int32")
        return started
    refusal = f.call("pthread_create", [room.address, null, routine, argument], "int32")
    with f.when(started := refusal.equals(0)):
        if "linux" in triple:
            _send_to_another_core(f, room.load(), room + 1)
        f.call("pthread_detach", [room.load()], "int32")
    return started


def offer_core(triple: str, f: "Function") -> "Value":
    """Write code that lets any waiting thread have this core. It never sleeps until a timer."""
    return f.call("SwitchToThread" if "windows" in triple else "sched_yield", [], "int32")


def _send_to_another_core(f: "Function", thread: "Value", cores: "Pointer") -> None:
    """Linux may queue a new thread behind its maker for many milliseconds, beside an idle core."""
    size, here = f.constant(8 * CORE_WORDS), f.call("sched_getcpu", [], "int32").cast("uint64")
    refusal = f.call("pthread_getaffinity_np", [thread, size, cores.address], "int32")
    with f.when(refusal.equals(0) & (here < 64 * CORE_WORDS)):
        word, bit = cores + (here >> 6), f.constant(1) << (here & 63)
        allowed = word.load()
        for mask in allowed & ~bit, allowed:
            word.store(mask)
            f.call("pthread_setaffinity_np", [thread, size, cores.address], "int32")
