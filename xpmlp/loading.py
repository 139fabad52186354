"""Opening a saved model of any class."""

from collections.abc import Mapping
from typing import Any

from xpmlp.backend import BackendChoice, get_backend
from xpmlp.forks import import_late
from xpmlp.io import model_file
from xpmlp.io.atomic import FilePath
from xpmlp.io.values import Formulas
from xpmlp.validation import look_up

ESTIMATORS = "MLPClassifier", "MLPRegressor", "TabularClassifier", "TabularRegressor"
MODULES = {
    "MLP": "model",
    "PictureClassifier": "model.pictures",
    **dict.fromkeys(ESTIMATORS, "estimators"),
}


def load(
    path: FilePath, *, backend: BackendChoice = "auto", formulas: Formulas | None = None
) -> Any:
    """The model that `save` or a checkpoint wrote. No code from the file is run.

    Args:
        backend: Where it should compute, whichever backend saved it.
        formulas: Any of your own that it uses, by the names of their classes, as in
            `{"Sine": Sine}`. A class gets its saved attributes back; an object must
            have them already, if they could be saved.

    Raises:
        ValueError: The file is cut short, damaged, not xpmlp's, or from a newer format.
    """
    get_backend(backend)  # A fault in an argument is not one of the file's.
    if formulas is not None and not isinstance(formulas, Mapping):
        raise TypeError(f'formulas={formulas!r} is not valid. Pass a dict, as in {{"Sine": Sine}}.')
    with model_file.reading(path) as file:
        name = file.description["class"]
        kind = getattr(import_late(f"xpmlp.{look_up('class', name, MODULES)}"), name)
        model = kind._read(file, dict(formulas or {}))
    return model.set_params(backend=backend) if name in ESTIMATORS else model.to(backend)
