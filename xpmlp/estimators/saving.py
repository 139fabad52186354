"""An estimator to and from a model file, and from scikit-learn's own."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from xpmlp.backend import NUMPY
from xpmlp.engines import check_launcher
from xpmlp.estimators.epochs import Carried
from xpmlp.estimators.fitted import Fitted
from xpmlp.estimators.recipe import ALIASES, network_of, recipe_of
from xpmlp.io import architecture, model_file, scikit_learn, state
from xpmlp.io.atomic import FilePath
from xpmlp.io.values import Encoder, Formulas, attributes, decode_record, fields
from xpmlp.training.state import RandomState, TrainState
from xpmlp.validation import count, dtype_name

# Files hold these names. `backend` and `n_threads` belong to a machine, and `callbacks` is code.
SHARED = (
    *("hidden_layer_sizes", "activation", "solver", "alpha", "batch_size", "learning_rate"),
    *("learning_rate_init", "power_t", "max_iter", "shuffle", "random_state", "tol", "verbose"),
    *("warm_start", "momentum", "nesterovs_momentum", "early_stopping", "validation_fraction"),
    *("beta_1", "beta_2", "epsilon", "n_iter_no_change", "max_fun", "dropout", "weight_decay"),
    *("schedule", "scoring", "dtype", "engine", "precision"),
)
SETTINGS = {
    "MLPClassifier": (*SHARED, "class_weight", "label_smoothing"),
    "MLPRegressor": (*SHARED, "loss"),
}
FITTED = "n_features_in_", "n_iter_", "n_layers_", "n_outputs_", "out_activation_", "t_"
SOMETIMES_FITTED = (
    *("classes_", "feature_names_in_", "loss_", "loss_curve_", "best_loss_"),
    *("validation_scores_", "best_validation_score_"),
)
PROGRESS = "waited", "cuts", "calls"


class Saving(Fitted):
    def save(self, path: FilePath) -> None:
        """Write the fitted estimator to one file, which `xpmlp.load` reads. Callbacks stay behind.

        If this fails or is killed, a file that was already there is left whole.
        """
        check_is_fitted(self)
        self._check_consistent()
        training, tensors = state.pack(self._checked_state(NUMPY))
        settings = {name: _plain(getattr(self, name)) for name in SETTINGS[self._kind()]}
        settings["dtype"] = None if self.dtype is None else dtype_name(self.dtype)
        encoder = Encoder()
        description = {
            "class": self._kind(),
            "architecture": architecture.describe(self._architecture, encoder),
            "settings": encoder.record(settings),
            "fitted": encoder.record(_fitted_attributes(self)),
            "progress": attributes(self._carried, PROGRESS),
            "training": training,
        }
        model_file.write(path, description, tensors)

    @classmethod
    def from_sklearn(cls, estimator: Any) -> Self:
        """A fitted estimator of scikit-learn's, with its settings. Its optimizer starts afresh."""
        scikit_learn.check_estimator(estimator, cls._kind())
        arguments, parameters = scikit_learn.from_estimator(estimator)
        settings = {k: x for k, x in vars(estimator).items() if k in SETTINGS[cls._kind()]}
        model = cls(**copy.deepcopy(settings))
        model.__dict__.update(copy.deepcopy(_fitted_attributes(estimator)))
        ends = arguments["sizes"][0], arguments["sizes"][-1], estimator.out_activation_
        recipe = recipe_of(model, *ends, dtype_name(arguments["dtype"]))
        model._architecture, model._network = recipe.architecture, recipe.network
        model._carried = Carried()
        model._keep(TrainState(copy.deepcopy(parameters), None, RandomState(0)))
        model._checked_state(NUMPY)  # Checks them.
        return model

    @classmethod
    def _read(cls, file: model_file.ModelFile, formulas: Formulas) -> Self:
        saved = file.description
        model = cls(**decode_record(saved["settings"], SETTINGS[cls._kind()], formulas))
        names = [*FITTED, *(name for name in SOMETIMES_FITTED if name in saved["fitted"])]
        model.__dict__.update(decode_record(saved["fitted"], names, formulas))
        model._architecture = architecture.read(file, formulas)
        model._network = network_of(model._architecture)
        model._check_consistent()
        progress = fields(saved["progress"], PROGRESS)
        model._carried = Carried(**{name: count(name, n, 0) for name, n in progress.items()})
        model._keep(state.read(file, model._network)[0])
        return model

    def _check_consistent(self) -> None:
        """Refuse fitted attributes that do not fit the network, in saving as in loading."""
        check_launcher(NUMPY, self.engine, None, self.precision, self._network.dtype)
        if not self._fits_its_network():
            raise ValueError(
                "classes_, feature_names_in_ or another fitted attribute does not fit the network. "
                "Keep the types and lengths that fit gave them."
            )

    def _fits_its_network(self) -> bool:
        network, fitted = self._network, vars(self)
        n_in, n_out = network.n_inputs, network.n_outputs
        found = fitted["n_features_in_"], fitted["n_outputs_"], ALIASES[fitted["out_activation_"]]
        lengths = {"feature_names_in_": [n_in]} if "feature_names_in_" in fitted else {}
        if isinstance(self, ClassifierMixin):
            lengths["classes_"] = [n_out] if n_out > 1 else [1, 2]
        return (
            found == (n_in, n_out, network.output)
            and not network.layout.others
            and all(isinstance(fitted[name], np.ndarray) for name in lengths)
            and all(fitted[k].ndim == 1 and len(fitted[k]) in n for k, n in lengths.items())
        )

    @classmethod
    def _kind(cls) -> str:
        return "MLPClassifier" if issubclass(cls, ClassifierMixin) else "MLPRegressor"


def _fitted_attributes(estimator: Any) -> dict[str, Any]:
    return attributes(estimator, [k for k in FITTED + SOMETIMES_FITTED if hasattr(estimator, k)])


def _plain(setting: Any) -> Any:
    """A setting with any collection as a plain dict or tuple, since only its contents matter."""
    if isinstance(setting, Mapping):
        return dict(setting)
    return tuple(setting) if isinstance(setting, tuple | range) else setting
