"""`xpmlp evaluate`."""

import json
from argparse import Namespace

from xpmlp.cli import plots, scores
from xpmlp.cli.jobs import open_model
from xpmlp.cli.outputs import check_outputs
from xpmlp.cli.printing import say


def run(options: Namespace) -> None:
    check_outputs(options)
    model, job = open_model(options)
    figures = scores.score(job.batches(model, options, answers=True), job.classes(model))
    if options.plot:
        plots.draw_scores(figures, options.plot)
    if options.json:
        print(json.dumps(figures.record(), allow_nan=False))
    else:
        say(*figures.lines("Scored"))
