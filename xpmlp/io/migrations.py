"""Bringing the description in an older model file up to the current format version."""

from typing import Any

from xpmlp.io.values import fields


def from_version_1(description: dict[str, Any]) -> dict[str, Any]:
    """A version 1 description as version 2, which has the same tensors and a fuller "training"."""
    if "training" not in description:  # A tabular model has none.
        return description | {"history": description["history"] | {"precision": "float32"}}
    old = fields(description["training"], ("seed", "epochs", "slots", "course"))
    optimizer: Any = None
    if old["slots"] is not None:
        slots = [slot for slot in old["slots"] if slot != "ema"]
        optimizer = {"kind": None, "slots": slots, "averages": "ema" in old["slots"]}
        optimizer |= {"shapes": {}, "skipped": {}}
    progress = None if old["course"] is None else old["course"] | {"arguments": {}}
    training = {"seed": old["seed"], "epochs": old["epochs"], "draws": 0}
    return description | {"training": training | {"optimizer": optimizer, "progress": progress}}
