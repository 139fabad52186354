"""A tabular estimator to and from a model file. `docs/file-format.md` specifies it."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from xpmlp.arrays import Array
from xpmlp.estimators.tabular.columns import KINDS, Column
from xpmlp.estimators.tabular.encoding import Code, Encoding
from xpmlp.estimators.tabular.ensemble import Ensemble, Family, without_output
from xpmlp.estimators.tabular.intervals import Errors
from xpmlp.io import architecture, model_file
from xpmlp.io.atomic import FilePath
from xpmlp.io.values import Encoder, attributes, decode_record, fields
from xpmlp.training.history import History
from xpmlp.validation import count, flag, look_up, number

# Files hold these names. `backend`, `n_threads` and `progress` belong to a machine.
SETTINGS = (
    *("hidden_layer_sizes", "epochs", "batch_size", "learning_rate", "dropout", "n_members"),
    *("random_state", "engine"),
)
FITTED = {"TabularClassifier": ("classes_",), "TabularRegressor": ("_centre", "_spread")}
NEWER_SETTINGS = "class_weight", "threshold", "precision"
NEWER_FITTED = "feature_importances_", "n_rows_", "_floor", "_errors"
"""These, and the newer settings, are written only if the model has them."""
HISTORY = "backend", "engine", "precision", "loss", "validation_loss"
COLUMN = "name", "kind", "note", "levels"
NEWER = "style", "seen"
"""The fields of a column that are written only if they hold anything."""
CODE = "scaling", "knots", "ranks", "edges", "marked", "keys", "means"
NOT_A_LEVEL = -1.0
"""Stands for NaN among the marked values: a file's tensors are finite."""


def write(model: Any, path: FilePath) -> None:
    model._where()  # As `load` will.
    _check_consistent(model)
    kind, encoder, ensemble = _kind(type(model)), Encoder(), model._ensemble
    codes = [code.arrays() for code in ensemble.encoding.codes]
    codes = [code | {"marked": np.nan_to_num(code["marked"], nan=NOT_A_LEVEL)} for code in codes]
    # In one tensor, since a table may have more variables than a file's header has room for.
    flat = np.concatenate([np.empty(0), *(code[part].ravel() for code in codes for part in CODE)])
    tensors = {"codes": flat, "centre": ensemble.encoding.centre, "offset": ensemble.offset}
    for f, family in enumerate(ensemble.families):
        for m, net in enumerate(family.members):
            tensors |= {f"{f}/{m}/{name}": array for name, array in net.parameters.items()}
    description = {
        "class": kind,
        "settings": encoder.record(attributes(model, SETTINGS) | _held(model, NEWER_SETTINGS)),
        "fitted": encoder.record(
            attributes(model, (*FITTED[kind], "notes_")) | _held(model, NEWER_FITTED)
        ),
        "history": encoder.record(attributes(model.history_, HISTORY)),
        "named": hasattr(model, "feature_names_in_"),
        "columns": [attributes(c, (*COLUMN, *filter(vars(c).get, NEWER))) for c in model.columns_],
        "codes": [[list(code[part].shape) for part in CODE] for code in codes],
        "outputs": len(ensemble.offset),
        "families": [
            {
                "architecture": architecture.describe(family.architecture, encoder),
                "members": len(family.members),
                "share": family.share,
            }
            for family in ensemble.families
        ],
    }
    if ensemble.encoding.ramp_scale != 1:
        description["ramp_scale"] = ensemble.encoding.ramp_scale
    model_file.write(path, description, tensors)


def read(cls: Any, file: model_file.ModelFile) -> Any:
    saved = file.description
    model = cls(**_record(saved["settings"], SETTINGS, NEWER_SETTINGS))
    vars(model).update(_record(saved["fitted"], (*FITTED[_kind(cls)], "notes_"), NEWER_FITTED))
    model.history_ = History(**decode_record(saved["history"], HISTORY, {}))
    model.columns_ = [Column(**fields(c, {*COLUMN, *c.keys() & NEWER})) for c in saved["columns"]]
    model.n_features_in_ = len(model.columns_)
    if flag("named", saved["named"]):
        model.feature_names_in_ = np.array([column.name for column in model.columns_], object)
    model._ensemble = _ensemble(file)
    _check_consistent(model)
    return model


def _held(model: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: x for name in names if (x := getattr(model, name, None)) is not None}


def _record(saved: Any, names: tuple[str, ...], newer: tuple[str, ...]) -> dict[str, Any]:
    return decode_record(saved, {*names, *saved.keys() & newer}, {})


def _ensemble(file: model_file.ModelFile) -> Ensemble:
    saved = file.description
    shapes = [[count("codes", n, 0) for n in shape] for code in saved["codes"] for shape in code]
    sizes = [int(np.prod(shape, dtype=object)) for shape in shapes]
    # Arrays with no memory of their own, to count the inputs by.
    outline = _codes([np.broadcast_to(0.0, shape) for shape in shapes])
    n_inputs = sum(sum(code.widths) for code in outline) or 1
    lengths = {"codes": sum(sizes), "centre": n_inputs, "offset": saved["outputs"]}
    expected: dict[str, Any] = {name: ((n,), "float64") for name, n in lengths.items()}

    families, names = [], []
    for f, entry in enumerate(saved["families"]):
        entry = fields(entry, ("architecture", "members", "share"))
        described = architecture.read(file, {}, entry["architecture"])
        families.append(Family(described, [], number("share", entry["share"])))
        file.check_holds(len(expected) + count("members", entry["members"]))
        parameters = described.network().layout.parameters
        for m in range(entry["members"]):
            expected |= {f"{f}/{m}/{p.name}": (p.shape, "float32") for p in parameters}
            names.append((families[f], {p.name: f"{f}/{m}/{p.name}" for p in parameters}))
    tensors = file.tensors(expected)
    for family, places in names:
        arrays = {name: tensors[place] for name, place in places.items()}
        family.members.append(without_output(family.architecture, arrays))
    pieces = np.split(tensors["codes"], np.cumsum(sizes, dtype=int))
    codes = _codes([piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=False)])
    for code in codes:
        code.marked = np.where(code.marked == NOT_A_LEVEL, np.nan, code.marked)
    ramp_scale = number("ramp_scale", saved.get("ramp_scale", 1.0))
    return Ensemble(Encoding(codes, tensors["centre"], ramp_scale), families, tensors["offset"])


def _codes(arrays: list[Array]) -> list[Code]:
    parts = (arrays[i : i + len(CODE)] for i in range(0, len(arrays), len(CODE)))
    return [Code(**dict(zip(CODE, code, strict=True))) for code in parts]


def _check_consistent(model: Any) -> None:
    """Refuse fitted attributes that do not fit the networks, in saving as in loading."""
    ensemble, columns = model._ensemble, model.columns_
    encoding, n_outputs = ensemble.encoding, len(ensemble.offset)
    if isinstance(model, ClassifierMixin):
        classes = model.classes_
        fits = isinstance(classes, np.ndarray) and classes.ndim == 1 and len(classes) > 0
        fits = fits and max(len(classes), 2) == n_outputs
    else:
        fits = n_outputs == 1 and bool(
            np.isfinite([model._centre, model._spread, model._floor or 0]).all()
        )
        fits = fits and (model._errors is None or Errors(**model._errors).is_sound())
    importances = np.asarray(getattr(model, "feature_importances_", [0] * len(columns)), float)
    if not (
        fits
        and importances.shape == (len(columns),)
        and isinstance(getattr(model, "n_rows_", 0), int)
        and isinstance(model.notes_, dict)
        and all(map(_is_sound, encoding.codes))
        and all(isinstance(c.name, str) and isinstance(c.levels, list) for c in columns)
        and all(isinstance(level, str | None) for c in columns for level in c.levels)
        and all(map(_has_sound_records, columns))
        and len(encoding.codes) == sum(look_up("kind", c.kind, KINDS) for c in columns)
        and all(
            x.sizes[0] <= len(encoding.centre) and (x.sizes[-1], x.dtype) == (n_outputs, "float32")
            for x in (family.architecture for family in ensemble.families)
        )
    ):
        raise ValueError(
            "classes_, columns_ or another fitted attribute does not fit the networks. "
            "Keep the types and lengths that fit gave them."
        )


def _has_sound_records(column: Column) -> bool:
    names = {"rows", "missing", *(["unseen"] if column.has_levels else ["low", "high"])}
    return (
        all(isinstance(way, str) for way in column.style.values())
        and column.seen.keys() in (set(), names)
        and all(isinstance(x, int | float) for x in column.seen.values())
    )


def _is_sound(code: Code) -> bool:
    vectors = all(x.ndim == 1 for part, x in code.arrays().items() if part != "means")
    return bool(
        vectors
        and (not code.scaling.size or (code.scaling.size == 2 and code.scaling[1] > 0))
        and code.knots.shape == code.ranks.shape
        and (not code.keys.size or code.means.shape[:-1] == code.keys.shape)
        and all((x[1:] > x[:-1]).all() for x in (code.knots, code.edges, code.keys))
    )


def _kind(cls: type) -> str:
    return "TabularClassifier" if issubclass(cls, ClassifierMixin) else "TabularRegressor"
