"""`xpmlp predict`. Rows are read, predicted and written a batch at a time."""

import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from xpmlp.cli.jobs import Predictions, open_model
from xpmlp.cli.outputs import as_csv, check_outputs, delimiter_for, inert
from xpmlp.cli.printing import aligned, counted, remark, say
from xpmlp.io.atomic import write_atomically


def run(options: Namespace) -> None:
    check_outputs(options)
    delimiter = delimiter_for(options.output)
    model, job = open_model(options)
    classes, counts = job.classes(model), Counter[int]()

    def pieces() -> Iterator[bytes]:
        for i, batch in enumerate(job.batches(model, options, answers=False)):
            if i == 0:
                yield as_csv([_names(batch, classes)], delimiter)
            places = batch.places.tolist() if classes else [0] * len(batch.outputs)
            counts.update(places)
            yield as_csv(zip(*_columns(batch, classes, places), strict=True), delimiter)

    if options.output:
        write_atomically(options.output, pieces())
    else:
        sys.stdout.buffer.writelines(pieces())
        sys.stdout.flush()
    place = f" to {options.output}" if options.output else ""
    lines = [f"Wrote {counted(counts.total(), 'prediction')}{place}"]
    if classes:
        lines += aligned([(str(label), f"{counts[i]:,}") for i, label in enumerate(classes)])
    (say if options.output else remark)(*lines)


def _names(batch: Predictions, classes: list[Any] | None) -> list[str]:
    ours = ["prediction", *(f"probability_{label}" for label in classes or ())]
    ours += ["low", "high"] * (batch.ends is not None)
    return [*(f"input_{name}" if name in ours else inert(name) for name in batch.beside), *ours]


def _columns(batch: Predictions, classes: list[Any] | None, places: list[int]) -> list[list[str]]:
    if classes:
        labels = [inert(str(label)) for label in classes]
        columns = [[labels[place] for place in places]]
        columns += [[f"{p:.6g}" for p in column] for column in batch.outputs.T.tolist()]
    else:
        values = [batch.outputs, *(() if batch.ends is None else batch.ends.T)]
        columns = [[str(float(f"{x:.{batch.digits}g}")) for x in v.tolist()] for v in values]
    if batch.empty is not None and batch.empty.any():
        spaced = np.full((len(columns), len(batch.empty)), "", object)
        spaced[:, ~batch.empty] = np.array(columns, object)
        columns = spaced.tolist()
    return [*(list(map(inert, column)) for column in batch.beside.values()), *columns]
