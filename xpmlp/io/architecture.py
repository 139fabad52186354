"""A network's architecture, as a part of a model file."""

from typing import Any

from xpmlp.io.model_file import Description, ModelFile
from xpmlp.io.values import Encoder, Formulas, attributes, decode_record
from xpmlp.maths.architecture import Architecture
from xpmlp.maths.layer_list import LayerList

FIELDS = (
    *("sizes", "activations", "loss", "l2", "dropout", "label_smoothing", "normalization"),
    *("residual", "frozen", "input_scale", "dtype"),
)
LISTED = "n_inputs", "layers", "loss", "l2", "label_smoothing", "frozen", "input_scale", "dtype"
"""The fields of a network that was made from a list of layers."""


def describe(architecture: Architecture | LayerList, encoder: Encoder) -> Description:
    return encoder.record(_fields(architecture))


def read(file: ModelFile, formulas: Formulas, part: Description | None = None) -> Architecture:
    """The architecture in a file, or in one `part` of its description."""
    saved = decode_record(part or file.description["architecture"], FIELDS, formulas)
    file.check_holds(len(saved["sizes"]) - 1)
    return _built(Architecture, saved)  # type: ignore[no-any-return]


def read_either(file: ModelFile, formulas: Formulas) -> Architecture | LayerList:
    """The architecture in an `MLP`'s file, which may be a list of layers."""
    if "layers" not in (record := file.description["architecture"]):
        return read(file, formulas)
    return _built(LayerList, decode_record(record, LISTED, formulas))  # type: ignore[no-any-return]


def _built(kind: type, saved: Description) -> Any:
    if _fields(architecture := kind(**saved)) != saved:
        raise ValueError("its architecture leaves something to a default")
    return architecture


def _fields(architecture: Architecture | LayerList) -> Description:
    names = LISTED if isinstance(architecture, LayerList) else FIELDS
    return attributes(architecture, names) | {"frozen": list(architecture.frozen)}
