"""Compiled kernels, and the passes of cards, on disk. Whatever is wrong with it is a miss."""

import contextlib
import hashlib
import os
import stat
import tempfile
from pathlib import Path

import platformdirs

MOST_BYTES = 32 * 2**20
SUFFIX = ".xpmlp-kernel"
FAULTS = OSError, RuntimeError  # The second is for a user with no home.
# A link could lead anywhere, and opening a pipe could wait for ever. Windows has neither flag.
WARY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def folder() -> Path:
    chosen = os.environ.get("XPMLP_CACHE_DIR") or platformdirs.user_cache_dir("xpmlp")
    # With no home, an older platformdirs leaves a "~", which would be made in the current folder.
    return Path(chosen).expanduser()


def load(key: str) -> bytes | None:
    """The code saved under `key`. It will be run, so nobody else may have been able to write it."""
    try:
        path = folder() / f"{key}{SUFFIX}"
        with open(path, "rb", opener=lambda p, flags: os.open(p, flags | WARY)) as file:
            facts = os.fstat(file.fileno())
            if not (_is_own(facts) and stat.S_ISREG(facts.st_mode)) or facts.st_size > MOST_BYTES:
                return None
            checksum, code = file.read(hashlib.sha256().digest_size), file.read()
    except FAULTS:
        return None
    return code if checksum == _checksum(key, code) else None


def save(key: str, code: bytes) -> None:
    with contextlib.suppress(*FAULTS):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        # With the suffix, a file left by a killed process is trimmed like any other.
        handle, draft = tempfile.mkstemp(SUFFIX, dir=folder())
        try:
            with open(handle, "wb") as file:
                file.write(_checksum(key, code) + code)
            os.replace(draft, folder() / f"{key}{SUFFIX}")
        finally:
            Path(draft).unlink(missing_ok=True)


def trim() -> None:
    """Delete the oldest kernels until the rest fit in `MOST_BYTES`."""
    with contextlib.suppress(*FAULTS):
        files = [(path.lstat(), path) for path in folder().glob(f"*{SUFFIX}")]
        total = 0
        for facts, path in sorted(files, key=lambda file: -file[0].st_mtime):
            total += facts.st_size
            if total > MOST_BYTES:
                path.unlink(missing_ok=True)


def _is_own(facts: os.stat_result) -> bool:
    """Windows does not say. There the cache holds no code, since the CPU engine does not run."""
    if not hasattr(os, "geteuid"):
        return True
    return facts.st_uid == os.geteuid() and not facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
