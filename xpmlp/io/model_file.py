"""The container of a saved model: a safetensors file with a versioned description in JSON.

`docs/file-format.md` specifies it. Reading one runs no code of the file's.
"""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy

from xpmlp.arrays import Arrays
from xpmlp.backend import to_numpy
from xpmlp.io.atomic import FilePath, write_atomically
from xpmlp.io.migrations import from_version_1
from xpmlp.validation import count

VERSION = 2
CODES = {"float32": "F32", "float64": "F64", "int64": "I64"}
MOST_CHARACTERS = 45_000_000
"""The longest description. Quoting may double it, and safetensors reads no more than 100 MB."""

Description: TypeAlias = dict[str, Any]
Expected: TypeAlias = Mapping[str, tuple[tuple[int, ...], str]]
"""The shape and dtype of each tensor."""


def write(path: FilePath, description: Description, tensors: Arrays) -> None:
    # safetensors copies an array's memory as it lies, whatever its strides.
    arrays = {name: np.asarray(to_numpy(array), order="C") for name, array in tensors.items()}
    text = json.dumps({"version": VERSION, **description}, allow_nan=False)
    if len(text) > MOST_CHARACTERS:
        raise ValueError(
            f"{path} cannot be written: its description would take {len(text):,} characters. "
            "Keep a shorter history, and smaller arrays in formulas of your own."
        )
    metadata = {"xpmlp": text, "crc32": _checksum(text, arrays)}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


class ModelFile:
    def __init__(self, opened: Any) -> None:
        self._opened, self._metadata = opened, opened.metadata() or {}
        if "xpmlp" not in self._metadata:
            raise ValueError("it is a safetensors file, but not one that xpmlp saved")
        self.description: Description = json.loads(self._metadata["xpmlp"], parse_constant=_refuse)
        self.names: set[str] = set(opened.keys())
        if (version := count("version", self.description["version"])) > VERSION:
            raise ValueError(
                f"it is in format version {version}, and this xpmlp reads up to version "
                f"{VERSION}. Install a newer xpmlp"
            )
        if version == 1:
            self.description = from_version_1(self.description)

    def check_holds(self, n_tensors: int) -> None:
        """Refuse a file with fewer tensors. Ask before building what grows with their number."""
        if n_tensors > len(self.names):
            raise ValueError(
                f"its description and its tensors disagree: it has only {len(self.names)} tensors"
            )

    def tensors(self, expected: Expected) -> Arrays:
        """All the file's tensors. None is read until every one is seen to be as `expected`."""
        if strays := sorted(self.names ^ expected.keys()):
            raise ValueError(f"its description and its tensors disagree about {strays[:5]}")
        for name, (shape, dtype) in expected.items():
            header = self._opened.get_slice(name)
            if (found := (tuple(header.get_shape()), header.get_dtype())) != (shape, CODES[dtype]):
                raise ValueError(f"{name} is {found}, but its description says {shape}, {dtype}")
        arrays = {name: np.array(self._opened.get_tensor(name)) for name in expected}
        if damaged := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
            raise ValueError(f"{damaged[0]} holds NaN or infinity")
        saved = self._metadata.get("crc32")
        if saved is not None and saved != _checksum(self._metadata["xpmlp"], arrays):
            raise ValueError("its checksum shows that it has changed since it was saved")
        return arrays


@contextmanager
def reading(path: FilePath) -> Iterator[ModelFile]:
    """Any fault of the file's content, found here or in the block, is a ValueError naming it."""
    open(os.fspath(path), "rb").close()  # For the usual errors, if it is missing or private.
    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as opened:
            yield ModelFile(opened)
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} cannot be loaded: it is cut short, or is not a safetensors file ({error}). "
            "Copy it again, or save it again with xpmlp."
        ) from None
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{path} cannot be loaded: its description is damaged ({error})."
        ) from None
    except ValueError as error:
        raise ValueError(f"{path} cannot be loaded: {str(error).rstrip('.')}.") from None
    except (LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(
            f"{path} cannot be loaded: its description is damaged ({error!r})."
        ) from None


def _checksum(text: str, arrays: Arrays) -> str:
    crc = zlib.crc32(text.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name], crc)
    return str(crc)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"its description holds {constant}, which is not JSON")
