"""Compiled kernels, and the passes of cards, on disk. Whatever is wrong with it is a miss."""

import contextlib
import hmac
import os
import secrets
import stat
from pathlib import Path

import platformdirs

from xpmlp.system import open_warily, others_can_write, user_secret

MOST_BYTES = 32 * 2**20
SUFFIX = ".xpmlp-kernel"
FAULTS = OSError, RuntimeError  # The second is for a user with no home.
CHECKSUM_BYTES = 32


def folder() -> Path:
    chosen = os.environ.get("XPMLP_CACHE_DIR") or platformdirs.user_cache_dir("xpmlp")
    # With no home, an older platformdirs leaves a "~", which would be made in the current folder.
    return Path(chosen).expanduser()


def load(key: str) -> bytes | None:
    """The code saved under `key`. It will be run, so nobody else may have been able to write it."""
    try:
        path = folder() / f"{key}{SUFFIX}"
        with open(path, "rb", opener=open_warily) as file:
            facts = os.fstat(file.fileno())
            is_plain = stat.S_ISREG(facts.st_mode) and facts.st_size <= MOST_BYTES
            if others_can_write(facts) or not is_plain:
                return None
            checksum, code = file.read(CHECKSUM_BYTES), file.read()
        return code if hmac.compare_digest(checksum, _checksum(key, code)) else None
    except FAULTS:
        return None


def save(key: str, code: bytes) -> None:
    with contextlib.suppress(*FAULTS):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        # With the suffix, a file left by a killed process is trimmed like any other.
        # In a folder that it may not write, Windows' `mkstemp` would try names for hours.
        draft = folder() / f"{secrets.token_hex(8)}{SUFFIX}"
        try:
            with open(draft, "xb", opener=open_warily) as file:
                file.write(_checksum(key, code) + code)
            os.replace(draft, folder() / f"{key}{SUFFIX}")
        finally:
            draft.unlink(missing_ok=True)


def trim() -> None:
    """Delete the oldest kernels until the rest fit in `MOST_BYTES`."""
    with contextlib.suppress(*FAULTS):
        files = [(path.lstat(), path) for path in folder().glob(f"*{SUFFIX}")]
        total = 0
        for facts, path in sorted(files, key=lambda file: -file[0].st_mtime):
            total += facts.st_size
            if total > MOST_BYTES:
                path.unlink(missing_ok=True)


def _checksum(key: str, code: bytes) -> bytes:
    return hmac.digest(user_secret(), key.encode() + code, "sha256")
