"""A network's architecture, as a part of a model file."""

from xpmlp.io.model_file import Description, ModelFile
from xpmlp.io.values import Encoder, Formulas, attributes, decode_record
from xpmlp.maths.architecture import Architecture

FIELDS = (
    *("sizes", "activations", "loss", "l2", "dropout", "label_smoothing", "normalization"),
    *("residual", "frozen", "input_scale", "dtype"),
)


def describe(architecture: Architecture, encoder: Encoder) -> Description:
    return encoder.record(_fields(architecture))


def read(file: ModelFile, formulas: Formulas, part: Description | None = None) -> Architecture:
    """The architecture in a file, or in one `part` of its description."""
    saved = decode_record(part or file.description["architecture"], FIELDS, formulas)
    file.check_holds(len(saved["sizes"]) - 1)
    architecture = Architecture(**saved)
    if _fields(architecture) != saved:
        raise ValueError("its architecture leaves something to a default")
    return architecture


def _fields(architecture: Architecture) -> Description:
    return attributes(architecture, FIELDS) | {"frozen": list(architecture.frozen)}
