"""Having kernels read their arguments from the card's memory, where they make a table of calls.

A graph freezes the arguments of its launches, but not what those point to. And with a row of the
table for each `blockIdx.z`, one launch serves many runs.

    arena, outside0, outside1, ..., the numbers of picked rows, n_rows, batch_size, steps
"""

import re
from dataclasses import replace

from xpmlp.engines.cuda.source import Source

PARAMETERS = re.compile(r"\(((?:char\* \w+, )+)i64 n_rows, i64 batch_size, i64 steps\) \{")
PICKED_ROWS = """
// Stands for n_rows where a run has only some rows of its data. Every read of a row is clamped.
struct PickedRows {
    const i64* numbers;
    i64 count;
    __device__ operator i64() const { return count; }
};

__device__ inline i64 clamped(i64 index, PickedRows rows) {
    return rows.numbers[clamped(index, rows.count)];
}
"""


def reading_calls(source: Source, *, picked: bool) -> Source:
    """`source`, with kernels that take a table of calls, and a number to add to its `steps`."""
    text = source.text
    if picked:
        start = text.rindex("\n", 0, next(PARAMETERS.finditer(text)).start())
        text = text[:start] + PICKED_ROWS + text[start:]
    return replace(source, text=PARAMETERS.sub(lambda found: _head(found[1], picked), text))


def _head(pointers: str, picked: bool) -> str:
    names = re.findall(r"char\* (\w+)", pointers)
    n, pointer = len(names), "__cvta_global_to_generic(call[{}])".format
    rows = f"PickedRows n_rows{{(const i64*){pointer(n)}, call[{n + 1}]}}"
    lines = [
        "(const i64* __restrict__ calls, i64 more_steps) {",
        f"const i64* const call = calls + blockIdx.z * {n + 4};",
        *(f"char* const {name} = (char*){pointer(i)};" for i, name in enumerate(names)),
        f"const {rows if picked else f'i64 n_rows = call[{n + 1}]'};",
        f"const i64 batch_size = call[{n + 2}], steps = call[{n + 3}] + more_steps;",
    ]
    return "\n    ".join(lines)
