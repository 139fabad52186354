"""`xpmlp train`."""

from argparse import Namespace

from xpmlp import get_backend
from xpmlp.cli import plots, scores
from xpmlp.cli.jobs import job_for
from xpmlp.cli.options import PICTURES, TABLES
from xpmlp.cli.outputs import check_outputs, place_for_model
from xpmlp.cli.printing import counted, say
from xpmlp.interrupts import interrupts_held

DEFAULTS = {"holdout": 0.2, "seed": 0, "backend": "auto", "engine": "auto"}


def run(options: Namespace) -> None:
    options.holdout_given = options.holdout is not None
    vars(options).update({k: x for k, x in DEFAULTS.items() if getattr(options, k) is None})
    options.data.stat()  # If it is not there, that is the fault to name.
    options.output = place_for_model(options)
    check_outputs(options)
    get_backend(options.backend)
    job = job_for(PICTURES if options.data.is_dir() else TABLES, options)

    trained = job.train(options)
    with interrupts_held():  # A second Ctrl-C would throw the training away.
        trained.model.save(options.output)
    for line in trained.account:
        say(line)
    history, ended = trained.history, "Stopped after" if trained.interrupted else "Trained for"
    say(f"{ended} {counted(len(history.loss), 'epoch')}, on {history.backend} ({history.engine}).")
    say(f"Saved the {'best model so far' if trained.interrupted else 'model'} in {options.output}")
    if options.plot:
        plots.draw_history(history, options.plot)
        say(f"Plotted the loss in {options.plot}")
    figures = trained.held_out and scores.score(trained.held_out(), job.classes(trained.model))
    if figures:
        say("", *figures.lines("Held out"))
    trained.report(figures)
    if trained.interrupted:
        raise KeyboardInterrupt
