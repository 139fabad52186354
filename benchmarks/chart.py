"""`python -m benchmarks.chart` draws the README's chart from the table in docs/benchmarks.md."""

import re
from html import escape
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
PICTURE = PAGE.with_suffix(".svg")
COLOURS = {"xpmlp": "#0b62c4", "JAX": "#59636e", "PyTorch": "#939ca6", "scikit-learn": "#c9cfd6"}
WIDTH, HEIGHT, MARGIN, BAR = 760, 330, 20, 22
TOP, FLOOR = 90, 275


class Row(NamedTuple):
    name: str
    layers: str
    speeds: dict[str, float]
    """Each library's, where the fastest peer's is 1."""


def read(page: str) -> list[Row]:
    """From the first table that has a column for the workload, its layers and each library."""
    for table in re.findall(r"(?:^\|.*\n)+", page, re.MULTILINE):
        head, _, *lines = (re.split(r"\s*\|\s*", line)[1:-1] for line in table.splitlines())
        if {"Workload", "Layers", *COLOURS} <= set(head):
            return [_row(dict(zip(head, cells, strict=True))) for cells in lines]
    raise ValueError(f"{PAGE} needs a table of Workload, Layers, {', '.join(COLOURS)}.")


def draw(rows: list[Row]) -> str:
    unit = (FLOOR - TOP) / max(max(row.speeds.values()) for row in rows)
    span = (WIDTH - 2 * MARGIN) / len(rows)
    title = "Training speed on a CPU, over that of the fastest other library"
    shapes = [_box(0, 0, WIDTH, HEIGHT, "white"), _text(MARGIN, 30, title, 16, "start", "bold")]
    for i, (library, colour) in enumerate(COLOURS.items()):
        x = MARGIN + 90 * i
        shapes += _box(x, 45, 12, 12, colour), _text(x + 17, 56, library, 13, "start")
    for y, colour in (FLOOR - unit, "#dde1e6"), (FLOOR, "#59636e"):
        shapes.append(_box(MARGIN, y, WIDTH - 2 * MARGIN, 1, colour))
    for i, row in enumerate(rows):
        shapes += _bars(row, MARGIN + span * (i + 0.5), unit)
    size = f'width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"'
    style = 'font-family="Helvetica, Arial, sans-serif" fill="#1f2328"'
    lines = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *shapes, "</svg>\n"
    return "\n".join(lines)


def _row(cells: dict[str, str]) -> Row:
    times = {library: float(cells[library].replace(",", "")) for library in COLOURS}
    fastest = min(time for library, time in times.items() if library != "xpmlp")
    speeds = {library: fastest / time for library, time in times.items()}
    return Row(cells["Workload"], cells["Layers"], speeds)


def _bars(row: Row, middle: float, unit: float) -> list[str]:
    left, lead = middle - BAR * len(COLOURS) / 2, row.speeds["xpmlp"]
    bars = [
        _box(left + BAR * i, FLOOR - unit * speed, BAR - 2, unit * speed, COLOURS[library])
        for i, (library, speed) in enumerate(row.speeds.items())
    ]
    return [
        *bars,
        _text(left + BAR / 2 - 1, FLOOR - unit * lead - 6, f"{lead:.1f}x", 14, weight="bold"),
        _text(middle, FLOOR + 20, row.name, 14),
        _text(middle, FLOOR + 37, row.layers, 11),
    ]


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {place} fill="{colour}"/>'


def _text(
    x: float, y: float, words: str, size: int, anchor: str = "middle", weight: str = "normal"
) -> str:
    style = f'font-size="{size}" font-weight="{weight}" text-anchor="{anchor}"'
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


if __name__ == "__main__":
    PICTURE.write_text(draw(read(PAGE.read_text("utf-8"))), "utf-8")
