"""A model's parameters and the state of its training, as parts of a model file."""

import math
from numbers import Real
from typing import Any

from xpmlp.arrays import Arrays
from xpmlp.io.model_file import Description, ModelFile
from xpmlp.io.values import Encoder, attributes, decode_record, fields
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import slot_name
from xpmlp.maths.settings import count, flag, number
from xpmlp.training.fit import Course
from xpmlp.training.history import History
from xpmlp.training.patience import Patience
from xpmlp.training.state import Memory

OPTIMIZER, BEST, SNAPSHOT = "optimizer/", "best/", "snapshots/{}/"
BEST_AVERAGE = "best_average/"
# Files hold these names, so they are spelled out here and must outlive any change to `History`.
CURVES = "loss", "validation_loss", "accuracy", "validation_accuracy", "learning_rate", "seconds"
BY_LAYER = "gradient_norms", "dead_units"
MOST_COUNTED = 2**62


def pack(
    network: Network, parameters: Arrays, memory: Memory, course: Course | None = None
) -> tuple[Description, Arrays]:
    prefix = slot_name(network.parameters[0], "")
    slots = [name.removeprefix(prefix) for name in memory.optimizer if name.startswith(prefix)]
    description: Description = {
        "seed": memory.seed,
        "epochs": memory.epochs,
        "slots": sorted(slots) if memory.optimizer else None,
        "course": course and _describe(course),
    }
    tensors = {**parameters, **_under(OPTIMIZER, memory.optimizer)}
    for prefix, arrays in _copies(course).items():
        tensors |= _under(prefix, arrays)
    return description, tensors


def read(file: ModelFile, network: Network) -> tuple[Arrays, Memory, Course | None]:
    saved = fields(file.description["training"], ("seed", "epochs", "slots", "course"))
    course = None if saved["course"] is None else _course(saved["course"])
    if course and course.patience and BEST_AVERAGE + network.parameters[0].name in file.names:
        course.patience.best_averages = {}
    copies = _copies(course)
    slots = _list("slots", saved["slots"] or [], str)
    file.check_holds(len(network.parameters) * (1 + len(slots) + len(copies)))

    parameters = {p.name: (p.shape, network.dtype) for p in network.parameters}
    state = {slot_name(p, slot): parameters[p.name] for p in network.parameters for slot in slots}
    state |= {} if saved["slots"] is None else {"t": ((), "int64")}
    expected = parameters | _under(OPTIMIZER, state)
    for prefix in copies:
        expected |= _under(prefix, parameters)
    tensors = file.tensors(expected)

    for prefix, arrays in copies.items():
        arrays.update({name: tensors[prefix + name] for name in parameters})
    optimizer = {name: tensors[OPTIMIZER + name] for name in state}
    _counter("t", int(optimizer.get("t", 0)))
    memory = Memory(_counter("seed", saved["seed"]), _counter("epochs", saved["epochs"]), optimizer)
    return {name: tensors[name] for name in parameters}, memory, course


def _describe(course: Course) -> Description:
    watched = None
    if patience := course.patience:
        best = patience.best if patience.best_parameters else None
        watched = {"best": best, "waited": patience.waited}
    return {
        "history": Encoder().record(attributes(course.history, CURVES + BY_LAYER)),
        "snapshots": list(course.history.snapshots),
        "patience": watched,
        "stopped": course.stopped,
    }


def _course(description: Description) -> Course:
    """Without its arrays. The limit of its patience, its backend and engine are `fit`'s to say."""
    saved = fields(description, ("history", "snapshots", "patience", "stopped"))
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
    return Course(history, patience, flag("stopped", saved["stopped"]))


def _copies(course: Course | None) -> dict[str, Any]:
    """Each set of parameters that it keeps, by the prefix of their names in the file."""
    if course is None:
        return {}
    copies: dict[str, Any] = {
        SNAPSHOT.format(epoch): x for epoch, x in course.history.snapshots.items()
    }
    if course.patience and course.patience.best_parameters is not None:
        copies[BEST] = course.patience.best_parameters
    if course.patience and course.patience.best_averages is not None:
        copies[BEST_AVERAGE] = course.patience.best_averages
    return copies


def _list(name: str, items: Any, kind: Any) -> list[Any]:
    if not isinstance(items, list) or not all(isinstance(item, kind) for item in items):
        raise ValueError(f"its list of {name} is damaged")
    return items


def _counter(name: str, value: Any) -> int:
    if count(name, value, 0) >= MOST_COUNTED:
        raise ValueError(f"{name}={value} is out of range")
    return int(value)


def _under(prefix: str, values: Any) -> dict[str, Any]:
    return {prefix + name: value for name, value in values.items()}
