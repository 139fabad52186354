"""A model's parameters and the state of its training, as parts of a model file."""

import math
from typing import Any

from xpmlp.arrays import Arrays
from xpmlp.io.model_file import Description, Expected
from xpmlp.io.values import decode, encode
from xpmlp.maths.network import Network
from xpmlp.maths.optimizers import slot_name
from xpmlp.maths.settings import count, flag, number
from xpmlp.training.fit import Course
from xpmlp.training.history import BY_LAYER, CURVES, History
from xpmlp.training.patience import Patience
from xpmlp.training.state import Memory

OPTIMIZER, BEST = "optimizer/", "best/"


def pack(
    network: Network, parameters: Arrays, memory: Memory, course: Course | None = None
) -> tuple[Description, Arrays]:
    prefix = slot_name(network.parameters[0], "")
    slots = [name.removeprefix(prefix) for name in memory.optimizer if name.startswith(prefix)]
    description: Description = {
        "seed": memory.seed,
        "epochs": memory.epochs,
        "slots": slots if memory.optimizer else None,
        "course": course and _describe(course),
    }
    best = course and course.patience and course.patience.best_parameters
    return description, {
        **parameters,
        **_under(OPTIMIZER, memory.optimizer),
        **_under(BEST, best or {}),
    }


def expected(network: Network, description: Description) -> Expected:
    parameters = {p.name: (p.shape, network.dtype) for p in network.parameters}
    tensors = dict(parameters)
    if (slots := description["slots"]) is not None:
        if len(slots) > 64:
            raise ValueError(f"its optimizer claims {len(slots)} arrays for each parameter")
        optimizer = {slot_name(p, s): parameters[p.name] for p in network.parameters for s in slots}
        tensors |= _under(OPTIMIZER, {**optimizer, "t": ((), "int64")})
    course = description["course"]
    if course and course["patience"] and course["patience"]["best"] is not None:
        tensors |= _under(BEST, parameters)
    return tensors


def unpack(
    network: Network, description: Description, tensors: Arrays
) -> tuple[Arrays, Memory, Course | None]:
    def part(prefix: str) -> Arrays:
        return {k.removeprefix(prefix): x for k, x in tensors.items() if k.startswith(prefix)}

    seed, epochs = (count(name, description[name], 0) for name in ("seed", "epochs"))
    if max(seed, epochs) >= 2**62:
        raise ValueError("its seed or its count of epochs is out of range")
    course = description["course"] and _course(description["course"], part(BEST))
    parameters = {p.name: tensors[p.name] for p in network.parameters}
    return parameters, Memory(seed, epochs, part(OPTIMIZER)), course


def _describe(course: Course) -> Description:
    history, patience = course.history, course.patience
    return {
        "history": encode({name: getattr(history, name) for name in CURVES + BY_LAYER}),
        "patience": patience
        and {
            "best": patience.best if patience.best_parameters else None,
            "waited": patience.waited,
        },
        "stopped": course.stopped,
    }


def _course(description: Description, best: Arrays) -> Course:
    """The limit of its patience, like the backend and the engine, is for `fit` to say."""
    curves, patience = decode(description["history"], {}), None
    history = History("", "")
    for name in CURVES + BY_LAYER:
        getattr(history, name).extend(curves[name])
    if saved := description["patience"]:
        patience = Patience(0, waited=count("waited", saved["waited"], 0))
        if best:
            patience.best, patience.best_parameters = number("best", saved["best"], -math.inf), best
    return Course(history, patience, flag("stopped", description["stopped"]))


def _under(prefix: str, values: Any) -> dict[str, Any]:
    return {prefix + name: value for name, value in values.items()}
