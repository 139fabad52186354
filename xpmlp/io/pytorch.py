"""Between an architecture with its parameters, and a PyTorch `Sequential`."""

from typing import Any

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import to_numpy
from xpmlp.extras import extra
from xpmlp.maths import activations as g
from xpmlp.maths.architecture import Architecture
from xpmlp.maths.layers.normalization import EPS, MOMENTUM

# An activation's module has the name of its class. Some need arguments to be the same function.
ARGUMENTS: dict[str, dict[str, Any]] = {
    "Softmax": {"dim": 1},
    "GELU": {"approximate": "tanh"},
    "Softplus": {"beta": 1},
}
KINDS = {type(activation).__name__: type(activation) for activation in g.ACTIVATIONS.values()}
SETTINGS: dict[type, tuple[str, str]] = {
    g.LeakyReLU: ("slope", "negative_slope"),
    g.ELU: ("alpha", "alpha"),
}
NORMS = {"layer": "LayerNorm", "batch": "BatchNorm1d"}
NORM_ARRAYS = {
    "scale": "weight",
    "shift": "bias",
    "mean": "running_mean",
    "variance": "running_var",
}


def to_sequential(architecture: Architecture, parameters: Arrays) -> Any:
    """A `Sequential` on the CPU, in evaluation mode. `input_scale` joins the first weights."""
    torch = extra("torch", "torch")
    if any(architecture.skips):
        raise ValueError("A Sequential cannot hold residual connections. Use to_onnx.")
    nn, dtype, modules = torch.nn, getattr(torch, architecture.dtype), []
    arrays = {name: to_numpy(array) for name, array in parameters.items()}
    arrays["weights[0]"] = arrays["weights[0]"] * architecture.input_scale

    def filled(module: Any, names: dict[str, str], layer: int) -> Any:
        for ours, theirs in names.items():
            if (array := arrays.get(f"{ours}[{layer}]")) is not None:
                getattr(module, theirs).detach().copy_(torch.from_numpy(array.T.copy()))
        return module.requires_grad_(layer not in architecture.frozen)

    for i, activation in enumerate(architecture.activations):
        widths, hidden = architecture.sizes[i : i + 2], i < len(architecture.dropout)
        # Without its own starting weights, which would draw from PyTorch's global generator.
        linear = nn.utils.skip_init(nn.Linear, *widths, dtype=dtype)
        modules.append(filled(linear, {"weights": "weight", "biases": "bias"}, i))
        if hidden and (kind := architecture.normalization):
            options = {"momentum": MOMENTUM} if kind == "batch" else {}
            norm = getattr(nn, NORMS[kind])(widths[1], EPS, dtype=dtype, **options)
            modules.append(filled(norm, NORM_ARRAYS, i))
        modules.append(_module(nn, activation))
        if hidden and architecture.dropout[i]:
            modules.append(nn.Dropout(architecture.dropout[i]))
    return nn.Sequential(*modules).eval()


def from_sequential(model: Any) -> tuple[dict[str, Any], Arrays]:
    """Arguments for `MLP`, and its parameters. Each Linear may be followed, in this order, by a
    normalisation, an activation and dropout."""
    nn = extra("torch", "torch").nn
    if type(model) is not nn.Sequential:
        raise TypeError(f"model is a {type(model).__name__}. Pass a torch.nn.Sequential.")
    if any(x._forward_hooks or x._forward_pre_hooks for x in model.modules()):
        raise ValueError("model has forward hooks, which may change what it does. Remove them.")
    left = [module for module in _leaves(nn, model) if type(module) is not nn.Identity]
    left = left[1:] if left and type(left[0]) is nn.Flatten else left

    def next_if(*names: str) -> Any:
        return (
            left.pop(0) if left and type(left[0]) in [getattr(nn, x, None) for x in names] else None
        )

    arrays: dict[str, Array] = {}
    activations: list[g.Activation] = []
    norms, dropout = [], []
    while linear := next_if("Linear"):
        i = len(activations)
        arrays[f"weights[{i}]"] = to_numpy(linear.weight.cpu()).T
        arrays[f"biases[{i}]"] = (
            np.zeros(linear.out_features) if linear.bias is None else to_numpy(linear.bias.cpu())
        )
        norms.append(_norm(next_if(*NORMS.values()), i, arrays))
        activations.append(_activation(next_if(*KINDS)))
        dropout.append(getattr(next_if("Dropout"), "p", 0.0))
    if left or not activations:
        raise ValueError(
            f"{left[0] if left else model} has no place in an MLP. Each Linear may be followed "
            "only by a LayerNorm or BatchNorm1d, an activation and Dropout, in that order."
        )
    if norms[-1] or len(set(norms[:-1])) > 1:
        raise ValueError("An MLP has one kind of normalisation, in all hidden layers or none.")
    weights = [arrays[f"weights[{i}]"] for i in range(len(activations))]
    return {
        "sizes": [weights[0].shape[0], *(w.shape[1] for w in weights)],
        "activations": activations,
        "dropout": dropout[:-1],
        "normalization": norms[0],
        "dtype": "float64" if weights[0].dtype == np.float64 else "float32",
    }, arrays


def _leaves(nn: Any, module: Any) -> list[Any]:
    if type(module) is not nn.Sequential:
        return [module]
    return [leaf for inner in module for leaf in _leaves(nn, inner)]


def _module(nn: Any, activation: g.Activation) -> Any:
    name = type(activation).__name__
    name = name if name in KINDS and hasattr(nn, name) else "Identity"
    options = ARGUMENTS.get(name, {})
    if setting := SETTINGS.get(type(activation)):
        options = {setting[1]: getattr(activation, setting[0])}
    module = getattr(nn, name)(**options)
    if _activation(module) != activation:
        raise ValueError(f"PyTorch has no module for {activation!r}. Use to_onnx.")
    return module


def _activation(module: Any) -> g.Activation:
    if module is None:
        return g.Identity()
    kind, options = KINDS[name := type(module).__name__], ARGUMENTS.get(name, {})
    same = {"dim": (1, -1, None)}  # Of a matrix, these are all its rows.
    wrong = any(
        getattr(module, name) not in same.get(name, [value]) for name, value in options.items()
    )
    if wrong or getattr(module, "threshold", 20) < 20:
        raise ValueError(f"{module} differs from xpmlp's, which is {type(module)(**options)}.")
    ours, theirs = SETTINGS.get(kind, (None, None))
    return kind(**{ours: getattr(module, theirs)} if ours and theirs else {})


def _norm(module: Any, layer: int, arrays: dict[str, Array]) -> str | None:
    if module is None:
        return None
    kind = next(kind for kind, name in NORMS.items() if name == type(module).__name__)
    if module.eps != EPS or not getattr(module, "track_running_stats", True):
        raise ValueError(
            f"{module} differs from xpmlp's, which has eps={EPS} and running statistics."
        )
    width = len(arrays[f"biases[{layer}]"])
    for ours, theirs in NORM_ARRAYS.items():
        if hasattr(module, theirs):
            tensor = getattr(module, theirs)
            arrays[f"{ours}[{layer}]"] = (
                np.full(width, float(ours == "scale")) if tensor is None else to_numpy(tensor.cpu())
            )
    return kind
