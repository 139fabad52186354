"""What users hold: `MLP`, and the `Model` that it shares with the scikit-learn estimators."""

from xpmlp.model.mlp import MLP

__all__ = ["MLP"]
