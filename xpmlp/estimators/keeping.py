"""An estimator to and from a model file, and from scikit-learn's own."""

import copy
from dataclasses import astuple
from typing import Any, Self

from sklearn.base import ClassifierMixin, is_classifier
from sklearn.utils.validation import check_is_fitted

from xpmlp.backend import NUMPY
from xpmlp.estimators.epochs import Progress
from xpmlp.estimators.fitted import Fitted
from xpmlp.estimators.recipe import network_of, recipe_of
from xpmlp.io import model_file, scikit_learn, training, values
from xpmlp.io.atomic import FilePath
from xpmlp.maths.settings import count
from xpmlp.training.architecture import Architecture, dtype_name
from xpmlp.training.state import Memory

FITTED = (
    *("classes_", "feature_names_in_", "n_features_in_", "n_iter_", "n_layers_", "n_outputs_"),
    *("out_activation_", "t_", "loss_", "loss_curve_", "best_loss_", "validation_scores_"),
    "best_validation_score_",
)
NOT_SAVED = "backend", "n_threads", "callbacks"
"""Two belong to a machine, and the third is code."""


class Keeping(Fitted):
    def save(self, path: FilePath) -> None:
        """Write the fitted estimator to one file, which `xpmlp.load` reads. Callbacks stay behind.

        If this fails or is killed, a file that was already there is left whole.
        """
        check_is_fitted(self)
        state, tensors = training.pack(self._network, self._values(NUMPY), self._memory)
        settings = {k: x for k, x in self.get_params(deep=False).items() if k not in NOT_SAVED}
        settings["dtype"] = None if self.dtype is None else dtype_name(self.dtype)
        description = {
            "class": self._kind(),
            "settings": values.encode(settings),
            "fitted": values.encode(_fitted_attributes(self)),
            "architecture": values.encode(self._architecture.arguments),
            "progress": astuple(self._progress),
            "training": state,
        }
        model_file.write(path, description, tensors)

    @classmethod
    def from_sklearn(cls, estimator: Any) -> Self:
        """A fitted estimator of scikit-learn's, with its settings. Its optimizer starts afresh."""
        scikit_learn.check_estimator(estimator, cls._kind())
        arguments, parameters = scikit_learn.from_estimator(estimator)
        model = cls(**copy.deepcopy(estimator.get_params()))
        model.__dict__.update(copy.deepcopy(_fitted_attributes(estimator)))
        ends = arguments["sizes"][0], arguments["sizes"][-1], estimator.out_activation_
        recipe = recipe_of(model, *ends, dtype_name(arguments["dtype"]))
        model._architecture, model._network, model._progress = (
            recipe.architecture,
            recipe.network,
            Progress(),
        )
        model._keep(copy.deepcopy(parameters), Memory(0))
        model._values(NUMPY)
        return model

    @classmethod
    def _read(cls, file: model_file.ModelFile, formulas: values.Formulas) -> Self:
        description = file.description
        settings, fitted, arguments = (
            values.decode(description[part], formulas)
            for part in ("settings", "fitted", "architecture")
        )
        model = cls(**{name: x for name, x in settings.items() if name not in NOT_SAVED})
        model.__dict__.update({name: fitted[name] for name in FITTED if name in fitted})
        file.check_layers(len(arguments["sizes"]) - 1)
        model._architecture = Architecture(**arguments)
        network = model._network = network_of(model._architecture)
        n_classes = len(model.classes_) if is_classifier(model) and network.n_outputs > 1 else None
        if (model.n_features_in_, model.n_outputs_, n_classes or network.n_outputs) != (
            network.n_inputs,
            *[network.n_outputs] * 2,
        ):
            raise ValueError("its counts of features or classes do not fit its weights")
        model._progress = Progress(*(count("progress", n, 0) for n in description["progress"]))
        tensors = file.tensors(training.expected(network, description["training"]))
        model._keep(*training.unpack(network, description["training"], tensors)[:2])
        return model

    @classmethod
    def _kind(cls) -> str:
        return "MLPClassifier" if issubclass(cls, ClassifierMixin) else "MLPRegressor"


def _fitted_attributes(estimator: Any) -> dict[str, Any]:
    return {name: getattr(estimator, name) for name in FITTED if hasattr(estimator, name)}
