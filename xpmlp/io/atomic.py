"""Writing a file so that, whatever happens, it is either the old one or the new one."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from xpmlp.system import copy_permissions, replace

FilePath: TypeAlias = str | os.PathLike[str]


def write_atomically(path: FilePath, content: bytes | Iterable[bytes]) -> None:
    """`content` may come in pieces. A killed process may leave a draft, named `.xpmlp-*.tmp`."""
    target = check_destination(path)
    draft, keep_draft = _draft_beside(target), False
    try:
        _write(draft, content, like=target)
        try:
            replace(draft, target)
        except PermissionError as error:
            keep_draft = True  # It may be all that is left of hours of training.
            raise PermissionError(
                f"{path} cannot be replaced: it is open in some program, or protected. "
                f"Close it, or name another file. The new one is kept as {draft}."
            ) from error
    except OSError as error:
        if error.errno is None or error.filename not in (None, os.fspath(draft), draft):
            raise  # It is about whatever the pieces are made from, or has its own words.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        if not keep_draft:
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
    """Ask before long work whose result goes there. On Windows, only trying can tell."""
    target = check_destination(path)
    try:
        (draft := _draft_beside(target)).touch(exist_ok=False)
        draft.unlink()
        if target.exists():
            os.close(os.open(target, os.O_WRONLY))
    except OSError as error:
        raise PermissionError(
            f"{path} cannot be written: {str(error.strerror).lower()}. "
            "Name another place, or close any program that has it open."
        ) from error


def _draft_beside(target: Path) -> Path:
    return target.with_name(f".xpmlp-{secrets.token_hex(8)}.tmp")


def _write(draft: Path, content: bytes | Iterable[bytes], like: Path) -> None:
    with open(draft, "xb") as file:
        if like.exists():  # Before any content, in case the old file was private.
            copy_permissions(like, draft)
        file.writelines([content] if isinstance(content, bytes) else content)
        file.flush()
        os.fsync(file.fileno())
