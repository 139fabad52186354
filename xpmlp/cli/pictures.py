"""The subcommands' work on a folder of pictures."""

import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from xpmlp import MLP, SGD, Adam, AdamW, History, Optimizer, RMSprop
from xpmlp.arrays import Array
from xpmlp.cli.jobs import Predictions, Trained
from xpmlp.cli.printing import aligned, counted, say, some
from xpmlp.cli.scores import check_classes
from xpmlp.data.holdout import hold_out
from xpmlp.extras import extra
from xpmlp.io.folders import labelled_pictures, pictures_in, split_of
from xpmlp.io.pictures import check_size, decode, row_length
from xpmlp.model.pictures import PictureClassifier

SIZE, HIDDEN, EPOCHS, PATIENCE, BATCH_SIZE = (32, 32), (256,), 100, 15, 32
VALIDATION_SHARE, LEAST_VALIDATION_ROWS = 0.1, 20
PICTURES_IN_A_BATCH = 1024
ADAPTIVE: dict[str, Callable[[float], Optimizer]] = {
    "adam": Adam,
    "adamw": AdamW,
    "rmsprop": RMSprop,
}


def train(options: Namespace) -> Trained:
    size, grey = check_size(options.size or SIZE), bool(options.grey)
    paths, labels = _labelled(options)
    classes, y, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    check_classes(classes.tolist(), str(options.data))
    net = _net(options, row_length(size, grey), len(classes))
    model = PictureClassifier(net, classes.tolist(), size, grey)

    # Decoded in this order, each part is a slice, and no pixel is copied.
    part = _parts(y, _split(paths, options), options)
    order = np.argsort(part, kind="stable")
    x = decode([paths[i] for i in order], size, grey, options.threads)
    ends = np.cumsum(np.bincount(part, minlength=3))[:2]
    fitted, watched, held = zip(np.split(x, ends), np.split(y[order], ends), strict=True)
    say(f"Read {counted(len(x), 'picture')} from {options.data}, {_how(model)}")
    say(*aligned([(str(label), f"{n:,}") for label, n in zip(classes, sizes, strict=True)]))
    choosing = f" choosing the epoch with {len(watched[0]):,}," if len(watched[0]) else ""
    say(
        f"Task: classification. Training on {len(fitted[0]):,},{choosing} "
        f"and holding out {len(held[0]):,}."
    )
    history, interrupted = _fit(net, fitted, watched, options)
    losses = history.validation_loss
    account = [f"Kept the weights of epoch {np.argmin(losses) + 1:,}, the best."] if losses else []

    def held_out() -> list[Predictions]:
        return [Predictions(net.predict(held[0]), classes[held[1]])]

    return Trained(model, history, account, held_out if len(held[0]) else None, interrupted)


def batches(model: PictureClassifier, options: Namespace, answers: bool) -> Iterator[Predictions]:
    paths, labels = _labelled(options) if answers else (_found(options.data), [])
    if answers and (held := _split(paths, options) == 2).any():
        paths, labels = list(compress(paths, held)), list(compress(labels, held))
        folder = options.data / paths[0].relative_to(options.data).parts[0]
        warnings.warn(f"Only the pictures in {folder} are scored.", stacklevel=2)
    for start in range(0, len(paths), PICTURES_IN_A_BATCH):
        part = slice(start, start + PICTURES_IN_A_BATCH)
        names = {"file": list(map(str, paths[part]))}
        yield Predictions(model.predict_proba(paths[part]), np.array(labels[part], object), names)


def classes(model: PictureClassifier) -> list[Any]:
    return list(model.classes)


def describe(model: PictureClassifier) -> list[str]:
    about = [f"Reads pictures {_how(model)}", f"Classes: {some(model.classes, 100)}"]
    return [*about, *str(model.net).splitlines()]


def _how(model: PictureClassifier) -> str:
    return f"at {model.size[0]}x{model.size[1]}, in {'grey' if model.grey else 'colour'}"


def _found(data: Path) -> list[Path]:
    # Today's cameras pass the size at which Pillow warns. It still refuses twice that.
    warnings.simplefilter("ignore", extra("PIL.Image", "cli").DecompressionBombWarning)
    return pictures_in(data)


def _labelled(options: Namespace) -> tuple[list[Path], list[Any]]:
    if not (found := labelled_pictures(options.data, _found(options.data), options.labels)):
        raise ValueError(
            f"The pictures in {options.data} have no labels. Put them in a folder for each class, "
            "or pass --labels FILE."
        )
    return list(found), list(found.values())


def _net(options: Namespace, n_inputs: int, n_classes: int) -> MLP:
    return MLP(
        [n_inputs, *(HIDDEN if options.hidden is None else options.hidden), n_classes],
        loss="cross_entropy",
        dropout=options.dropout or 0.0,
        input_scale=1 / 255,
        seed=options.seed,
        backend=options.backend,
        engine=options.engine,
        n_threads=options.threads,
    )


def _split(paths: list[Path], options: Namespace) -> Array:
    """Each picture's part, by the folder's own split. With no `test/`, `val/` is held out."""
    split = split_of(options.data, paths)
    places = {"train": 0, "validation": 1 if "test" in split.values() else 2, "test": 2}
    return np.array([places[split.get(path, "train")] for path in paths])


def _parts(y: Array, split: Array, options: Namespace) -> Array:
    """0 to train on, 1 to choose the best epoch with, and 2 to hold out."""
    if split.any() and not options.holdout_given:
        say(f"{options.data} is already split, and its split is used (--holdout changes that).")
        if 1 in (part := split):
            return part
    else:
        part = 2 * hold_out(y, options.holdout, options.seed)
    watched = hold_out(y[part == 0], VALIDATION_SHARE, options.seed)
    if options.holdout and watched.sum() >= LEAST_VALIDATION_ROWS:
        part[part == 0] = watched
    return part


def _fit(
    net: MLP, fitted: tuple[Array, Array], watched: tuple[Array, Array], options: Namespace
) -> tuple[History, bool]:
    """The history, and whether Ctrl-C ended it. Epochs that were asked for all run."""
    seen: dict[str, History] = {}
    stopping: dict[str, Any] = {"validation_data": watched, "patience": options.epochs or PATIENCE}
    try:
        return net.fit(
            *fitted,
            optimizer=_optimizer(options, net.sizes[0]),
            epochs=options.epochs or EPOCHS,
            batch_size=None if options.batch_size == "all" else options.batch_size or BATCH_SIZE,
            callbacks=[lambda net, history: seen.update(history=history)],
            progress=options.progress,
            **(stopping if len(watched[0]) else {}),
        ), False
    except KeyboardInterrupt:
        if not seen:
            raise
        return seen["history"], True


def _optimizer(options: Namespace, n_inputs: int) -> Optimizer:
    """Pixels are all positive, so a step moves a unit in proportion to their number.

    Rates that ignored that would switch off every unit of a network for large pictures.
    """
    if options.solver == "sgd":
        return SGD(options.learning_rate or min(0.05, 30 / n_inputs))
    return ADAPTIVE[options.solver or "adam"](options.learning_rate or min(1e-3, 0.5 / n_inputs))
