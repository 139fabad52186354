"""Cutting CSV and its kin into cells. Arrow cuts regular blocks of lines, and `csv` the others."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise
from typing import IO, Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.csv

from xpmlp.arrays import Array
from xpmlp.io.spelling import SPACES, kind_of_cell
from xpmlp.io.tables.summaries import is_note
from xpmlp.pool import ThreadPool

Block: TypeAlias = tuple[bytes, range]
"""Whole lines in UTF-8, and their numbers."""
Rows: TypeAlias = Iterator[tuple[range, list[str]]]
"""Each row's cells, after the numbers of its lines."""

BLOCK_BYTES, BLOCK_BYTES_A_COLUMN = 2**22, 2**12
MOST_LINES_IN_A_CELL = 1000
QUOTE, NEWLINE, RETURN, SPACE = b'"\n\r '


def rows_of(lines: Iterable[str], delimiter: str, line: int) -> Rows:
    """The first of `lines` is number `line`."""
    taken: list[str] = []

    def recorded() -> Iterator[str]:
        for text in lines:
            taken.append(text.replace("\t", " ").strip() + "\n" if delimiter == " " else text)
            yield taken[-1]

    try:
        for cells in csv.reader(recorded(), delimiter=delimiter, skipinitialspace=True):
            if len(taken) > 1 or (cells and cells[-1].endswith("\n")):
                list(csv.reader(taken, delimiter=delimiter, skipinitialspace=True, strict=True))
                if _are_rows(taken, delimiter, len(cells)):
                    raise csv.Error
            yield range(line, line := line + len(taken)), cells
            taken.clear()
    except csv.Error:
        raise ValueError(
            f"a quote on line {line} is not closed where its cell ends, or the cell has over "
            f"{csv.field_size_limit():,} characters. Close or remove the quote, or save as Parquet"
        ) from None


def blocks_of(file: IO[Any], delimiter: str, width: int, line: int) -> Iterator[Any]:
    """Arrow tables of text, with null for an empty cell. `file` gives text, or UTF-8."""
    with ThreadPool(2) as pool:  # One block is parsed while the next is read.
        begun = (
            (block, pool.submit(_by_arrow, *block, delimiter, width))
            for block in _cut(file, max(BLOCK_BYTES, BLOCK_BYTES_A_COLUMN * width), line)
        )
        blocks = (this for this, _ in pairwise(chain(begun, [None])) if this)
        for block, parsed in blocks:
            if (table := parsed.result()) is None:
                table = _by_csv(_rows_from(block, (x for x, _ in blocks), delimiter), width)
            yield table


def wrong_length(line: int, found: int, expected: int) -> ValueError:
    cure = "Put quotes around text that holds the delimiter"
    if found < expected:
        cure = "Give every missing value an empty cell, or delete the line"
    return ValueError(
        f"line {line} has {found} cell{'s' * (found > 1)}, where others have {expected}. {cure}, "
        "or pass delimiter=CHARACTER"
    )


def _are_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether lines that quotes join each have a row's cells, with a column of numbers or dates."""
    rows = [line.split(delimiter) for line in lines]
    return all(len(row) == width for row in rows) and any(
        {kind_of_cell(cell.strip(SPACES)) for cell in column} in ({"number"}, {"date"})
        for column in zip(*rows, strict=True)
    )


def _cut(file: IO[Any], size: int, line: int) -> Iterator[Block]:
    """Blocks that end outside quotes, as far as a count of them can tell."""
    rest = map(_utf8, iter(lambda: file.readline() or None, None))
    while start := file.read(size):
        block = _utf8(start + file.readline())
        if _count(block, QUOTE) % 2:
            block += b"".join(_until_closed(rest))
        block += b"\n" * (not block.endswith(b"\n"))
        yield block, range(line, line := line + _count(block, NEWLINE))


def _utf8(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


def _until_closed(lines: Iterator[bytes]) -> Iterator[bytes]:
    for line in islice(lines, MOST_LINES_IN_A_CELL):
        yield line
        if line.count(QUOTE) % 2:
            return


def _count(block: bytes, byte: int) -> int:
    return int(np.count_nonzero(byte in block and np.frombuffer(block, np.uint8) == byte))


def _by_arrow(block: bytes, lines: range, delimiter: str, width: int) -> Any:
    """The block's table, or None if a row has another length or quotes or spaces are astray."""
    if delimiter == " " and any(x in block for x in (b"\t", b"  ", b" \n", b" \r", b"\n ")):
        return None
    table = _parsed(block, delimiter, width, max(2**20, BLOCK_BYTES_A_COLUMN * width))
    if QUOTE not in block:
        return table
    data = np.frombuffer(block, np.uint8)
    is_quote = data == QUOTE
    a_row_a_line = table and len(table) == len(lines) and "\n" not in str(table[-1][-1].as_py())
    if a_row_a_line and not (is_quote[1:] & (data[:-1] == SPACE)).any():
        return table
    quotes = np.flatnonzero(is_quote)
    beside = np.append(data[quotes[::2] - 1], data[quotes[1::2] + 1])
    if len(quotes) % 2 or not np.isin(beside, [ord(delimiter), QUOTE, NEWLINE, RETURN]).all():
        return None
    if a_row_a_line:
        return table
    # A cell may have several lines, so the block cannot be shared among threads.
    hides_rows = _hides_rows(block, quotes, delimiter, width)
    return None if hides_rows else _parsed(block, delimiter, width, len(block) + 1)


def _hides_rows(block: bytes, quotes: Array, delimiter: str, width: int) -> bool:
    """Whether a cell in quotes joins lines that are rows themselves."""
    data = np.frombuffer(block, np.uint8)
    ends, marks = (np.flatnonzero(data == byte) for byte in (NEWLINE, ord(delimiter)))
    whole = np.diff(np.searchsorted(marks, ends), prepend=0) == width - 1
    lasts = np.flatnonzero(np.searchsorted(quotes, ends) % 2 == 0)
    firsts, starts = np.append(0, lasts[:-1] + 1), np.append(0, ends + 1)
    likely = (firsts < lasts) & np.logical_and.reduceat(whole, firsts)
    texts = (block[a:b] for a, b in zip(starts[firsts[likely]], ends[lasts[likely]], strict=True))
    return any(_are_rows(text.decode().split("\n"), delimiter, width) for text in texts)


def _parsed(block: bytes, delimiter: str, width: int, bytes_a_thread: int) -> Any:
    names = list(map(str, range(width)))
    with suppress(pa.ArrowInvalid):
        return pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(column_names=names, block_size=bytes_a_thread),
            pyarrow.csv.ParseOptions(delimiter=delimiter),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                check_utf8=not block.isascii(),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    return None


def _rows_from(first: Block, later: Iterator[Block], delimiter: str) -> Rows:
    """The rows of a block, and of `later` ones for as long as a cell runs over a block's end."""
    ends = []

    def texts() -> Iterator[str]:
        for block, lines in chain([first], later):
            ends.append(lines.stop)
            yield from (text.decode().removeprefix("\ufeff") for text in io.BytesIO(block))

    for lines, cells in rows_of(texts(), delimiter, first[1].start):
        yield lines, cells
        if lines.stop == ends[-1]:
            return


def _by_csv(rows: Rows, width: int) -> Any:
    kept, fault = [], None
    for lines, cells in rows:
        if len(cells) == width and not fault:
            kept.append(cells)
        elif not any(filled := [cell.strip(SPACES) for cell in cells]):
            kept += [[""] * width] * (len(cells) > 1)
        elif is_note(filled[0]):  # Only notes may follow it.
            fault = fault or wrong_length(lines[0], len(cells), width)
            kept.append([", ".join(filter(None, filled)), *[""] * (width - 1)])
        else:
            raise fault or wrong_length(lines[0], len(cells), width)
    columns = list(zip(*kept, strict=True)) or [()] * width
    arrays = [pa.array([cell or None for cell in column], pa.large_string()) for column in columns]
    return pa.table(arrays, list(map(str, range(width))))
