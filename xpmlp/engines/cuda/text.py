"""Pieces of C that many statements are made of."""

from xpmlp.compiler.graph import BATCH, Extent


def extent(size: Extent) -> str:
    return "step.size" if size is BATCH else str(size)


def braced(head: str, lines: list[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"    {line}" for line in lines), "}"]


def each_cell(cols: int, body: list[str], run: int = 1, rows: str = "rows") -> list[str]:
    """A loop over the cells (i, j) of a block, or over the first of each `run` of them."""
    head = f"for (int cell = thread() * {run}; cell < {rows} * {cols}; cell += THREADS * {run})"
    return braced(head, [position(cols), *body])


def position(cols: int) -> str:
    return f"const int i = cell / {cols}u, j = cell % {cols}u;"
