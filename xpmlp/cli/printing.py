"""Text for a terminal. Names and labels come from files, so none may act as a control code."""

import math
import re
import sys
from collections.abc import Sequence

CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f]")


def say(*lines: str) -> None:
    print(*map(visible, lines), sep="\n", flush=True)


def remark(*lines: str) -> None:
    """Print `lines` on stderr, which keeps them out of any CSV or JSON."""
    print(*map(visible, lines), sep="\n", file=sys.stderr)


def visible(text: str) -> str:
    return CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Indented, with the first column to the left and the others to the right."""
    rows = [list(map(visible, row)) for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join(["", name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows
    ]


def some(names: Sequence[object], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" * (len(names) > most)
    return ", ".join(map(repr, names[:most])) + more


def rounded(x: float) -> str:
    """Four significant digits, or the whole part if that is longer."""
    if not 1e-4 <= abs(x) < 1e15:
        return f"{x:.4g}"
    return f"{x:,.{max(3 - math.floor(math.log10(abs(x))), 0)}f}"


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"
