"""Reading a fitted multilayer perceptron of scikit-learn's."""

from typing import Any

from xpmlp.arrays import Arrays
from xpmlp.extras import extra


def from_estimator(estimator: Any) -> tuple[dict[str, Any], Arrays]:
    """Arguments for `MLP`, and its parameters."""
    check_estimator(estimator, "MLPClassifier", "MLPRegressor")
    weights, biases = estimator.coefs_, estimator.intercepts_
    names = [estimator.activation] * (len(weights) - 1) + [estimator.out_activation_]
    parameters = {f"weights[{i}]": w for i, w in enumerate(weights)}
    parameters |= {f"biases[{i}]": b for i, b in enumerate(biases)}
    return {
        "sizes": [weights[0].shape[0], *(w.shape[1] for w in weights)],
        "activations": ["sigmoid" if name == "logistic" else name for name in names],
        "loss": "poisson" if names[-1] == "exp" else None,
        "dtype": weights[0].dtype,
    }, parameters


def check_estimator(estimator: Any, *kinds: str) -> None:
    module = extra("sklearn.neural_network", "sklearn")
    if not isinstance(estimator, tuple(getattr(module, kind) for kind in kinds)):
        raise TypeError(
            f"estimator is a {type(estimator)}. Pass scikit-learn's {' or '.join(kinds)}."
        )
    extra("sklearn.utils.validation", "sklearn").check_is_fitted(estimator)
