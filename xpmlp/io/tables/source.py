"""From a file to text. Its first bytes say what it is, whatever its name."""

# ruff: noqa: RUF001

import gzip
import io
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any, BinaryIO, TypeAlias

import chardet

Opener: TypeAlias = Callable[[], BinaryIO]

GZIP, PARQUET, WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
UNICODE = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"
PAGES = *(f"cp125{i}" for i in range(8)), "cp874", "cp932", "cp949", "gb18030", "big5", "koi8-r"
CHANCE, CLEAR = 0.012, 0.025
"""Gaps in chardet's confidence: what one code page may gain by chance, and a clear result."""
SURELY_WESTERN = re.compile(r"(?i)(?:[ -~áéíóúüñ£€]|(?<=[a-z])[àèìòù]\b)*").fullmatch
"""Spanish and Italian names, which chardet takes for Hungarian or Czech."""
NOT_WESTERN = re.compile(
    r"[À-ÖØ-öø-ÿ]{4}|\ufffd|[a-zA-Z][‚ƒ„†‡ˆ‰‹›˜¡-¦¨©¬¯±³¶¸¹¼-¿”ŸŽ][a-z]|\w[ŒŠŽŸ§]"
    r"|ñ(?![aeiouáéíóú])|[ãš][b-df-hj-np-rt-z]|õ(?!e)|Ã[^\w ]|[a-z]Ý|\bÝ[b-df-hj-np-tv-z]"
).search
"""What other code pages look like in Windows-1252, such as Gdañsk for Gdańsk."""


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


def encoding_of(content: Opener, usual: str | None) -> str:
    """Judged from the words of the first stretch that is not plain ASCII, wherever that is.

    A few words say little, so Western text and a `usual` code page get the benefit of the doubt.
    """
    with content() as file:
        blocks = iter(lambda: file.read(2**16) + file.readline(2**16), b"")
        block = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    if b"\0" not in block:
        words = dict.fromkeys(re.split(rb'[,;"\s]', block))
        block = b" ".join(word for word in words if not word.isascii())
    pages = [usual] if usual and not usual.startswith("utf") else PAGES
    found = chardet.detect_all(
        block, True, include_encodings=[*UNICODE, *pages], compat_names=False
    )
    (name, best), (_, second), *_ = [(x["encoding"], x["confidence"]) for x in found] + [("", 0)]
    if name is None:
        raise ValueError("it is not a table. Save it as CSV, Parquet or xlsx")
    if name in UNICODE or len(pages) == 1:
        return str(name)
    text = block.decode("cp1252", "replace").split(" ")
    sure, odd = (mean(bool(test(word)) for word in text) for test in (SURELY_WESTERN, NOT_WESTERN))
    near = any(x["encoding"] == "cp1252" and x["confidence"] > best - CHANCE for x in found)
    if (near or sure > 0.9) and odd < 0.01:
        return "cp1252"
    if name != "cp1252" and best > max(CLEAR, 2 * second) and (odd or sure < 0.7):
        return str(name)
    raise ValueError(f"its code page is not plain, but may be {name}. Pass encoding=NAME")


def kept(content: bytes) -> Opener:
    return partial(io.BytesIO, content)
