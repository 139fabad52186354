"""A model's parameters and the state of its training, as parts of a model file."""

import math
from collections.abc import Callable, Container
from numbers import Real
from typing import Any

import numpy as np

from xpmlp.arrays import Arrays
from xpmlp.io.model_file import Description, ModelFile
from xpmlp.io.values import Encoder, attributes, decode_record, fields
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import OptimizerState
from xpmlp.training.history import FitProgress, History, Patience
from xpmlp.training.state import RandomState, TrainState
from xpmlp.validation import count, flag, number

STEPS = "optimizer/t"
# Files hold these names, so they are spelled out here and must outlive any change to `History`.
CURVES = "loss", "validation_loss", "accuracy", "validation_accuracy", "learning_rate", "seconds"
BY_LAYER = "gradient_norms", "dead_units"
MOST_COUNTED = 2**62


def pack(state: TrainState, progress: FitProgress | None = None) -> tuple[Description, Arrays]:
    """The "training" part of a file's description, and the tensors that go with it."""
    description: Description = {**state.random._asdict(), "optimizer": None}
    description["progress"], tensors = progress and _describe(progress), {}
    if optimizer := state.optimizer:
        slots, averages = [*optimizer.slots], optimizer.averages is not None
        description["optimizer"] = {"kind": optimizer.kind, "slots": slots, "averages": averages}
        description["optimizer"]["skipped"] = {k: int(n) for k, n in optimizer.skipped.items()}
        description["optimizer"]["shapes"] = {
            f"{name}.{slot}": list(x.shape)
            for slot, arrays in optimizer.slots.items()
            for name, x in arrays.items()
            if x.shape != state.parameters[name].shape
        }
        tensors[STEPS] = optimizer.t
    for name_of, arrays in _sets_of_arrays(state, progress):
        tensors |= {name_of(name): array for name, array in arrays.items()}
    return description, tensors


def read(file: ModelFile, network: Network) -> tuple[TrainState, FitProgress | None]:
    """What `pack` was given, with NumPy arrays."""
    saved = fields(file.description["training"], (*RandomState._fields, "optimizer", "progress"))
    random = RandomState(*(_counter(name, saved[name]) for name in RandomState._fields))
    shapes = {p.name: (p.shape, network.dtype) for p in network.layout.parameters}
    optimizer = None if saved["optimizer"] is None else _optimizer(file, saved["optimizer"], shapes)
    progress = None if saved["progress"] is None else _progress(saved["progress"])
    if progress and progress.patience and f"best_average/{next(iter(shapes))}" in file.names:
        progress.patience.best_averages = {}

    sets = _sets_of_arrays(TrainState(parameters := {}, optimizer, random), progress)  # type: ignore[var-annotated]
    file.check_holds(len(shapes) * len(sets))
    expected = {name_of(name): form for name_of, _ in sets for name, form in shapes.items()}
    for name, shape in saved["optimizer"]["shapes"].items() if optimizer else ():
        if name.rpartition(".")[2] not in optimizer.slots:  # type: ignore[union-attr]
            raise ValueError("its list of slots' shapes is damaged")
        expected[f"optimizer/{name}"] = tuple(shape), network.dtype
    tensors = file.tensors(expected | ({STEPS: ((), "int64")} if optimizer else {}))
    for name_of, arrays in sets:
        arrays.update({name: tensors[name_of(name)] for name in shapes})
    if optimizer:
        for skipped in 0, *optimizer.skipped.values():
            _counter("t", int(tensors[STEPS]) - int(skipped))
        optimizer = optimizer._replace(t=tensors[STEPS])
        # Format 1 does not say since when a layer is frozen, but its slots may show: always.
        for name in network.layout.frozen if optimizer.kind is None and optimizer.slots else ():
            if not any(slot[name].any() for slot in optimizer.slots.values()):
                optimizer.skipped[name] = tensors[STEPS].copy()
    return TrainState(parameters, optimizer, random), progress


def _sets_of_arrays(state: TrainState, progress: FitProgress | None) -> list[tuple[Any, Any]]:
    """Each dict with an array for every parameter, after a function that names their tensors."""

    def naming(prefix: str, suffix: str = "") -> Callable[[str], str]:
        return lambda name: prefix + name + suffix

    sets = [(naming(""), state.parameters)]
    if optimizer := state.optimizer:
        sets += [(naming("optimizer/", f".{slot}"), x) for slot, x in optimizer.slots.items()]
        sets.append((naming("optimizer/", ".ema"), optimizer.averages))
    if progress:
        sets += [(naming(f"snapshots/{k}/"), x) for k, x in progress.history.snapshots.items()]
    if progress and (best := progress.patience):
        sets.append((naming("best/"), best.best_parameters))
        sets.append((naming("best_average/"), best.best_averages))
    return [(name_of, arrays) for name_of, arrays in sets if arrays is not None]


def _optimizer(file: ModelFile, description: Description, names: Container[str]) -> OptimizerState:
    """An optimizer's state from its description, with its dicts still empty."""
    saved = fields(description, ("kind", "slots", "shapes", "skipped", "averages"))
    file.check_holds(len(slots := _list("slots", saved["slots"], str)))
    [kind] = _list("optimizers", [saved["kind"]], str | None)
    averages = {} if flag("averages", saved["averages"]) else None  # type: ignore[var-annotated]
    skipped = {k: np.asarray(_counter(k, n), np.int64) for k, n in saved["skipped"].items()}
    if not all(name in names for name in skipped):
        raise ValueError("its list of frozen parameters is damaged")
    return OptimizerState(kind, None, {slot: {} for slot in slots}, skipped, averages)


def _describe(progress: FitProgress) -> Description:
    watched = None
    if patience := progress.patience:
        best = patience.best if patience.best_parameters else None
        watched = {"best": best, "waited": patience.waited}
    return {
        "history": Encoder().record(attributes(progress.history, CURVES + BY_LAYER)),
        "snapshots": list(progress.history.snapshots),
        "patience": watched,
        "stopped": progress.stopped,
        "arguments": progress.arguments,
    }


def _progress(description: Description) -> FitProgress:
    """A fit's progress from its description, without its arrays or the limit of its patience."""
    saved = fields(description, ("history", "snapshots", "patience", "stopped", "arguments"))
    history, patience = History("", ""), None
    for name, curve in decode_record(saved["history"], CURVES + BY_LAYER, {}).items():
        for figures in _list(name, curve, list) if name in BY_LAYER else [curve]:
            _list(name, figures, Real)
        setattr(history, name, curve)
    history.snapshots = {epoch: {} for epoch in _list("snapshots", saved["snapshots"], int)}
    if saved["patience"] is not None:
        watched = fields(saved["patience"], ("best", "waited"))
        patience = Patience(0, waited=_counter("waited", watched["waited"]))
        if watched["best"] is not None:
            patience.best, patience.best_parameters = number("best", watched["best"], -math.inf), {}
    _list("arguments", [*saved["arguments"].values()], str)
    return FitProgress(history, patience, flag("stopped", saved["stopped"]), saved["arguments"])


def _list(name: str, items: Any, kind: Any) -> list[Any]:
    if not isinstance(items, list) or not all(isinstance(item, kind) for item in items):
        raise ValueError(f"its list of {name} is damaged")
    return items


def _counter(name: str, value: Any) -> int:
    if count(name, value, 0) >= MOST_COUNTED:
        raise ValueError(f"{name}={value} is out of range")
    return int(value)
