"""A file's content. Its first bytes say what it is, whatever its name."""

import gzip
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

Opener: TypeAlias = Callable[[], BinaryIO]

GZIP, PARQUET, WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def opener(path: Path) -> Opener:
    """Opens the content afresh each time. A pipe can be read only once, so it is kept."""
    if path.is_dir():
        raise ValueError("it is a folder. Name a CSV, Parquet or xlsx file")
    piped = None if path.is_file() else path.read_bytes()

    def content(unzip: bool = False) -> Any:
        if piped is None:
            return gzip.open(path) if unzip else path.open("rb")
        return gzip.open(io.BytesIO(piped)) if unzip else io.BytesIO(piped)

    if not signature(content).startswith(GZIP):
        return content
    if signature(unzipped := partial(content, unzip=True)) not in (PARQUET, *WORKBOOKS):
        return unzipped
    with unzipped() as file:  # Their readers jump about, which gzip cannot.
        return kept(file.read())


def signature(content: Opener) -> bytes:
    with content() as file:
        return file.read(4)


def kept(content: bytes) -> Opener:
    return partial(io.BytesIO, content)
