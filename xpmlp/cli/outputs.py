"""Files that the command writes. Each is checked before any work, and replaced only when whole."""

import csv
import io
import re
from argparse import Namespace
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

from xpmlp.cli.parsing import UsageError
from xpmlp.extras import extra
from xpmlp.io.atomic import check_destination, check_writable

PLOTS = ".png", ".svg", ".pdf", ".jpg", ".jpeg"
NOT_TEXT = *PLOTS, ".safetensors", ".xlsx", ".xls", ".ods", ".parquet", ".gz", ".zip", ".json"
FORMULA = re.compile(r"(?!-[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?\Z)(?:\s*[-+=@]|[\t\r])")


def check_outputs(options: Namespace) -> None:
    inputs = options.data, options.model, options.labels, options.config, options.validation
    taken = list(filter(None, inputs))
    for output in filter(None, (options.output, options.plot)):
        check_writable(output)
        if any(is_same(output, other) for other in taken):
            raise UsageError(f"{output} is used twice, and would be lost. Name another output.")
        taken.append(output)
    if options.plot:
        if options.plot.suffix.lower() not in PLOTS:
            raise UsageError(f"--plot {options.plot} must end in one of {', '.join(PLOTS)}.")
        folders = options.plot.resolve().parents[0 if options.labels else 1 :]
        if options.data.resolve() in folders and options.plot.exists():
            raise UsageError(f"--plot {options.plot} is one of the pictures. Name another file.")
        extra("matplotlib", "cli")


def place_for_model(options: Namespace) -> Path:
    """Nothing but a model is ever replaced, and that only if it was named."""
    if (named := options.output) is None:
        stem = options.data.resolve().name.partition(".")[0] or "model"
        names = (Path(f"{stem}{f'-{i}' * (i > 1)}.safetensors") for i in count(1))
        return next(name for name in names if not name.exists())
    if check_destination(named).exists() and named.suffix != ".safetensors":
        with named.open("rb") as file:
            if (start := file.read(24)) and b'{"__metadata__"' not in start:
                raise UsageError(f"{named} is not a model, and would be lost. Name another output.")
    return Path(named)


def delimiter_for(output: Path | None) -> str:
    suffix = output.suffix.lower() if output else ""
    if suffix in NOT_TEXT:
        raise UsageError(f"Predictions are written as text, so {output} must end in .csv or .tsv.")
    return "\t" if suffix == ".tsv" else ","


def inert(text: str) -> str:
    """A spreadsheet would run a cell that starts with =, +, - or @, unless a quote comes first.

    A negative number is left as one, but +4930123456 would lose its plus.
    """
    return f"'{text}" if FORMULA.match(text) else text


def as_csv(rows: Iterable[Sequence[str]], delimiter: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="surrogateescape")  # A file's name may be any bytes.


def is_same(one: Path, other: Path) -> bool:
    both = one.exists() and other.exists()
    return one.samefile(other) if both else one.resolve() == other.resolve()
