"""Writing a file so that, whatever happens, it is either the old one or the new one."""

import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]


def write_atomically(path: FilePath, content: bytes | Iterable[bytes]) -> None:
    """`content` may come in pieces. A killed process may leave a draft, named `.xpmlp-*.tmp`."""
    target = check_destination(path)
    draft = target.with_name(f".xpmlp-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():  # Before any content, in case the old file was private.
                shutil.copymode(target, draft)
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, os.fspath(draft), draft):
            raise  # It is about whatever the pieces are made from.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def check_destination(path: FilePath) -> Path:
    """The file that `path` leads to, through any links."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{path!r} is not a place to write to. Pass the path of a file.")
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path} cannot be written: its folder does not exist. Make it.")
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is a folder or a device, and will not be replaced. Name a file.")
    return target


def check_writable(path: FilePath) -> None:
    """Ask before long work whose result goes there."""
    target = check_destination(path)
    if not all(os.access(place, os.W_OK) for place in (target.parent, target) if place.exists()):
        raise PermissionError(f"{path} cannot be written: permission denied. Name another place.")
