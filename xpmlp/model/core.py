"""The arrays of an `MLP`: making, checking, moving and saving them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, Backend, BackendChoice, get_backend, library_of
from xpmlp.engines import Launcher
from xpmlp.forks import cached_property
from xpmlp.io import architecture as architectures
from xpmlp.io import model_file, training, values
from xpmlp.io.atomic import FilePath
from xpmlp.maths import settings
from xpmlp.maths.activations import Activation
from xpmlp.maths.initializers import Initializer, starting_values
from xpmlp.maths.losses import Loss
from xpmlp.training import checks
from xpmlp.training.architecture import Architecture
from xpmlp.training.calls import Calls
from xpmlp.training.fit import Course
from xpmlp.training.memory import check_model_fits
from xpmlp.training.options import check_launcher
from xpmlp.training.state import Memory
from xpmlp.training.summary import name_of, table


def _fixed(name: str) -> Any:
    """An argument of the constructor. Assigning it would otherwise change nothing, silently."""

    def read(net: "Core") -> Any:
        value = getattr(net._architecture, name)
        return list(value) if isinstance(value, list) else value

    def refuse(net: "Core", value: object) -> None:
        raise AttributeError(
            f"{name} is fixed when an MLP is made. Make another with {name}={value!r}, and assign "
            "this one's weights, biases and norms to it."
        )

    return property(read, refuse)


class Core:
    """A multilayer perceptron.

    Args:
        sizes: The number of inputs, the width of each hidden layer, and the number of outputs.
        activations: One for each layer of weights. By default relu, and at the output whatever
            `loss` calls for, or else identity.
        loss: By default binary cross-entropy after sigmoid, cross-entropy after softmax, and
            squared error after anything else.
        l2: Adds `l2 / 2 * sum(w²)` to the loss. Biases are not penalised.
        dropout: The share of hidden units zeroed in training: one rate, or one a hidden layer.
        label_smoothing: The share of each target that is spread evenly over the classes.
        normalization: "layer" or "batch", before each hidden activation.
        residual: Adds its input to the output of each hidden layer that follows one as wide.
        frozen: The numbers of layers that training leaves alone. It can be assigned later too.
        init: "he", "lecun", "glorot", "small_normal", or a function of a NumPy `Generator` and
            a shape. By default, what each layer's activation asks for.
        input_scale: Multiplies inputs as they are read, so that pixels can stay `uint8`.
        dtype: "float32" or "float64".
        seed: Fixes the starting weights, row order and dropout, on every backend and engine.
        backend: "auto", "numpy", "cupy", a card such as "cupy:1", or an Array API module.
        engine: "auto", "reference" or "compiled".
        precision: "tf32" or "bfloat16" lets the CUDA engine multiply wide float32 layers on tensor
            cores. Weights stay float32. Other engines always use full precision.
        n_threads: The most threads for the compiled CPU engine. Results do not depend on it.

    `weights[l]`, of shape (inputs, outputs), and `biases[l]` may be read, edited and assigned.
    So may `norms`, which holds the arrays of any normalisation by name.

    >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> net = MLP([2, 8, 1], activations=["tanh", "sigmoid"], seed=0)
    >>> history = net.fit(x, y, optimizer=Adam(0.05), epochs=100)
    >>> net.classify(x).tolist()
    [0, 1, 1, 0]
    """

    weights: list[Array]
    biases: list[Array]
    norms: dict[str, Array]
    _memory: Memory
    _course: Course | None

    def __init__(
        self,
        sizes: Sequence[int],
        activations: Sequence[str | Activation] | None = None,
        *,
        loss: str | Loss | None = None,
        l2: float = 0.0,
        dropout: float | Sequence[float] = 0.0,
        label_smoothing: float = 0.0,
        normalization: str | None = None,
        residual: bool = False,
        frozen: Iterable[int] = (),
        init: "str | Initializer | None" = None,
        input_scale: float = 1.0,
        dtype: Any = "float32",
        seed: int | None = None,
        backend: BackendChoice = "auto",
        engine: str = "auto",
        precision: str | None = None,
        n_threads: int | None = None,
    ) -> None:
        parts = l2, dropout, label_smoothing, normalization, residual, frozen, input_scale, dtype
        self._build(Architecture(sizes, activations, loss, *parts))
        check_model_fits(self._network)
        self.backend, self.engine = backend, engine
        self.precision, self.n_threads = precision, n_threads
        home = self._launcher(None).backend

        rng = np.random.default_rng(None if seed is None else settings.count("seed", seed, 0))
        choices = [g.init if init is None else init for g in self._architecture.activations]
        drawn = starting_values(self._network.parameters, choices, self.dtype, rng)
        self._keep(
            {name: home.asarray(array) for name, array in drawn}, Memory(int(rng.integers(2**32)))
        )

    sizes, activations, loss = map(_fixed, ("sizes", "activations", "loss"))
    l2, dropout, label_smoothing = map(_fixed, ("l2", "dropout", "label_smoothing"))
    normalization, residual = map(_fixed, ("normalization", "residual"))
    input_scale, dtype = map(_fixed, ("input_scale", "dtype"))

    @property
    def frozen(self) -> tuple[int, ...]:
        return tuple(self._architecture.frozen)

    @frozen.setter
    def frozen(self, layers: Iterable[int]) -> None:
        self._build(replace(self._architecture, frozen=layers))

    def to(self, backend: BackendChoice) -> Self:
        """Move this model, optimizer state included, and compute on `backend` from now on."""
        target = get_backend(backend)
        self._keep(self._values(target), self._memory.to(target), self._course)
        self.backend = backend
        return self

    def averaged(self) -> Self:
        """A new model with the moving average of the weights that an optimizer's `ema` keeps.

        Frozen layers and running statistics are taken as they are now.
        """
        home, network = library_of(self.weights[0]), self._network
        arrays = dict(self._values(home))
        if (averages := self._memory.to(home).averages(arrays)) is None:
            raise ValueError("No average has been kept. Train with, say, xpmlp.Adam(ema=0.999).")
        arrays |= {p.name: averages[p.name] for p in network.parameters if not p.frozen}
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        with home.active():
            copies = {name: home.xp.asarray(x, copy=True) for name, x in arrays.items()}
        twin._keep(copies, Memory(self._memory.seed, self._memory.epochs))
        return twin

    def save(self, path: FilePath) -> None:
        """Write the model and its optimizer's state to one file, which `xpmlp.load` reads.

        If this fails or is killed, a file that was already there is left whole.
        """
        check_launcher(NUMPY, self.engine, None, self.precision, self.dtype)  # As `load` will.
        self._write(path, self._values(NUMPY), self._memory, self._course)

    @classmethod
    def _read(cls, file: model_file.ModelFile, formulas: values.Formulas) -> Self:
        net, description = object.__new__(cls), file.description
        net._build(architectures.read(file, formulas))
        net.backend, net.n_threads = "numpy", None
        net.engine, net.precision = description["engine"], description["precision"]
        net._launcher(None)
        net._keep(*training.read(file, net._network))
        return net

    def _write(
        self, path: FilePath, parameters: Arrays, memory: Memory, course: Course | None
    ) -> None:
        state, tensors = training.pack(self._network, parameters, memory, course)
        description: dict[str, Any] = {
            "class": "MLP",
            "architecture": architectures.describe(self._architecture, values.Encoder()),
        }
        description |= {"engine": self.engine, "precision": self.precision, "training": state}
        model_file.write(path, description, tensors)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds nothing of a GPU, so it opens on a machine without CuPy."""
        state = {name: value for name, value in vars(self).items() if name != "_calls"}
        if library_of(self.weights[0]).on_gpu:
            arrays = self._network.sorted_out(self._values(NUMPY))
            state |= zip(("weights", "biases", "norms"), arrays, strict=True)
            state["_memory"] = self._memory.to(NUMPY)
        if not isinstance(self.backend, str):  # A module cannot be pickled.
            backend = get_backend(self.backend, self.weights[0])
            state["backend"] = backend.name if backend.on_gpu else backend
        return state

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("backend", "engine", "precision", "n_threads", "_network"):
            self.__dict__.pop("_calls", None)
        object.__setattr__(self, name, value)

    @cached_property
    def _calls(self) -> Calls:
        return Calls()

    def __repr__(self) -> str:
        sizes, loss = "-".join(map(str, self.sizes)), name_of(self._network.loss)
        return f"<MLP {sizes}, {loss}, {self.dtype}>"

    def __str__(self) -> str:
        return table(self._architecture, self._network)

    def _build(self, architecture: Architecture) -> None:
        self._architecture, self._network = architecture, architecture.network()

    def _launcher(self, x: Array) -> Launcher:
        backend = get_backend(self.backend, x)
        return check_launcher(backend, self.engine, self.n_threads, self.precision, self.dtype)

    def _values(self, backend: Backend) -> Arrays:
        """The parameters by name. Users may have changed them, so they are checked each time."""
        lists = {"weights": self.weights, "biases": self.biases}
        return checks.parameters(self._network, backend, lists, self.norms)

    def _keep(self, parameters: Arrays, memory: Memory, course: Course | None = None) -> None:
        """`course` is that of the checkpoint which the parameters came from."""
        weights, biases, norms = self._network.sorted_out(parameters)
        vars(self).update(weights=weights, biases=biases, norms=norms)
        vars(self).update(_memory=memory, _course=course)
