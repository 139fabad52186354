"""An `MLP` together with how its pictures are read and what its classes are called."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from xpmlp.arrays import Array
from xpmlp.backend import NUMPY, BackendChoice
from xpmlp.io import model_file, values
from xpmlp.io.atomic import FilePath
from xpmlp.io.folders import pictures_in
from xpmlp.io.pictures import Size, check_size, decode, row_length
from xpmlp.maths.activations import Softmax
from xpmlp.model import MLP, files
from xpmlp.training.state import RandomState, TrainState
from xpmlp.validation import flag

PIXELS_AT_ONCE = 2**26


class PictureClassifier:
    """A trained network that takes files. `xpmlp train` saves one for a folder of pictures.

    Args:
        net: Trained on the `x` and `y` of `read_pictures`, with a softmax at the end.
        classes: The label of each output: all text, or all whole numbers.
        size: As given to `read_pictures`.
        grey: As given to `read_pictures`.
    """

    def __init__(self, net: MLP, classes: Sequence[Any], size: Size, grey: bool = False) -> None:
        self.net, self.classes = net, np.asarray(classes).tolist()
        self.size, self.grey = check_size(size), flag("grey", grey)
        kinds = set(map(type, self.classes))
        if kinds not in ({str}, {int}) or len(set(self.classes)) < len(self.classes):
            raise ValueError("classes is not valid. Pass distinct names, or whole numbers.")
        ends = row_length(self.size, self.grey), len(self.classes), Softmax()
        if (net.sizes[0], net.sizes[-1], net._network.output) != ends:
            raise ValueError(
                f"{net!r} does not fit these pictures and classes. It needs {ends[0]} inputs, "
                f"and {ends[1]} outputs with a softmax."
            )

    def predict_proba(self, pictures: FilePath | Sequence[FilePath]) -> Array:
        """Shape (pictures, classes), for a file, a list of files, or a folder in order of name."""
        one = isinstance(pictures, str | os.PathLike)
        paths = pictures_in(Path(pictures)) if one else list(map(Path, pictures))  # type: ignore[arg-type]
        step = max(1, PIXELS_AT_ONCE // self.net.sizes[0])
        parts = [np.empty((0, len(self.classes)), self.net.dtype)]
        for start in range(0, len(paths), step):
            x = decode(paths[start : start + step], self.size, self.grey, self.net.n_threads)
            parts.append(self.net.predict(x))
        return np.concat(parts)

    def predict(self, pictures: FilePath | Sequence[FilePath]) -> Array:
        """The likeliest label of each."""
        return np.array(self.classes)[self.predict_proba(pictures).argmax(axis=1)]

    def to(self, backend: BackendChoice) -> Self:
        self.net.to(backend)
        return self

    def save(self, path: FilePath) -> None:
        """Write one file, which `xpmlp.load` reads. The optimizer's state stays behind."""
        state = self.net._checked_state(NUMPY)
        state = TrainState(state.parameters, None, RandomState(state.random.seed))
        pictures = {"classes": self.classes, "size": self.size, "grey": self.grey}
        more = {"class": "PictureClassifier", "pictures": pictures}
        files.write(path, self.net, state, None, more)

    @classmethod
    def _read(cls, file: model_file.ModelFile, formulas: values.Formulas) -> Self:
        saved = values.fields(file.description["pictures"], ("classes", "size", "grey"))
        return cls(MLP._read(file, formulas), **saved)

    def __repr__(self) -> str:
        (width, height), colour = self.size, "grey" if self.grey else "RGB"
        return f"<PictureClassifier of {width}x{height} {colour}, {len(self.classes)} classes>"
