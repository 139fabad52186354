"""The distinct cells of a column as numbers, dates or times, for files and for frames alike."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from xpmlp.arrays import Array
from xpmlp.io import spelling

Style: TypeAlias = Mapping[str, str]
"""How a column's spellings are read, as in {"decimal": ",", "n/n/yyyy": "month"}."""

READERS: dict[str, Callable[[str], spelling.Readings]] = {
    "number": spelling.number_readings,
    "date": spelling.date_readings,
    "time": spelling.time_readings,
}
FEWEST_AMOUNTS = 11
"""Beside words or bounds, fewer distinct numbers are categories, as in 2, 3, 4 and "more"."""
CUSTOM: Style = {"n.n.yyyy": "day"}
"""What holds wherever dates are written so."""
_currency = re.compile(spelling.CURRENCY).search


class Unclear(ValueError):
    """A cell that could mean two things. `cure` names the options of `read_table`."""

    def __init__(self, cell: str, cause: str, cure: str) -> None:
        super().__init__(f"it holds {cell!r}, {cause}")
        self.cell, self.cause, self.cure = cell, cause, cure


def read_cells(cells: Sequence[str], kind: str, usual: Style, given: Style) -> tuple[Array, Style]:
    """The values, with NaN where a cell is not of this kind, and the style that they were read in.

    Each spelling is read in one way: that which is `given`, or else the one that fits most cells,
    or else the `usual` one.

    >>> read_cells(["1,234", "2,5", "n/a"], "number", {}, {})
    (array([1.234, 2.5  ,   nan]), {'decimal': ','})
    """
    spellings = defaultdict[str, dict[int, dict[str, float]]](dict)
    for place, (name, readings) in enumerate(map(READERS[kind], cells)):
        if readings:
            spellings[name][place] = readings
    values, style = np.full(len(cells), np.nan), {}
    for name, found in spellings.items():
        ways = [given[name]] if name in given else _likeliest(list(found.values()))
        way = preferred if (preferred := {**CUSTOM, **usual}.get(name, "")) in ways else ways[0]
        values[list(found)] = [readings.get(way, math.nan) for readings in found.values()]
        for place, readings in found.items():
            if way not in readings:
                raise _misfit(cells[place], kind, way)
            if way != preferred and len({readings.get(other) for other in ways}) > 1:
                raise _doubt(cells[place], kind, ways)
            if math.isnan(readings[way]):
                cure = "Write years with four digits and zones like +01:00, or pass text=COLUMN"
                raise Unclear(cells[place], "whose century, time or zone is not plain", cure)
        if name and any(len(r) == 1 or len(set(r.values())) > 1 for r in found.values()):
            style[name] = way
    if kind == "number":
        _check_one_currency([cells[place] for place in spellings["decimal"]])
    return values, style


def decimal_mark(columns: Iterable[Iterable[str]]) -> str | None:
    """The decimal mark that some of the columns need, if none needs the other."""
    needed = set()
    for cells in columns:
        marks = {".", ","}
        for cell in cells:
            if marks and ("." in cell or "," in cell) and not spelling.is_gap(cell):
                marks &= spelling.number_readings(cell)[1].keys()
        needed |= marks if len(marks) == 1 else set()
    return needed.pop() if len(needed) == 1 else None


def _likeliest(found: list[dict[str, float]]) -> list[str]:
    fits = Counter(way for readings in found for way in readings)
    return [way for way, count in fits.items() if count == max(fits.values())]


def _misfit(cell: str, kind: str, way: str) -> Unclear:
    how = f"{way!r} as the decimal mark" if kind == "number" else f"the {way} first"
    option = "decimal=MARK" if kind == "number" else "day_first=True or day_first=False"
    cure = f"Write all its {kind}s one way and pass {option} to match, or pass text=COLUMN"
    return Unclear(cell, f"but its {kind}s are read with {how}", cure)


def _doubt(cell: str, kind: str, ways: list[str]) -> Unclear:
    if len(READERS[kind](cell)[1].keys() & ways) < 2:
        return _misfit(cell, kind, next(w for w in ways if w not in READERS[kind](cell)[1]))
    if kind == "number":
        cure = 'Pass decimal="." or decimal=","'
        return Unclear(cell, "whose mark could set off decimals or thousands", cure)
    cure = "Pass day_first=True or day_first=False"
    cure += ", or write years with four digits" * ("year" in ways)
    return Unclear(cell, f"which could start with the {' or the '.join(ways)}", cure)


def _check_one_currency(amounts: list[str]) -> None:
    decorated = (cell for cell in amounts if cell.strip("-0123456789.,"))
    examples = {sign[0]: cell for cell in decorated if (sign := _currency(cell))}
    if len(examples) > 1:
        first, other, *_ = examples.values()
        cure = "Convert them to one currency, or pass text=COLUMN"
        raise Unclear(other, f"but also {first!r}", cure)
