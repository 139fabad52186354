"""`MLP`: the arrays of one network, and everything a user does with them."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, Backend, BackendChoice, get_backend, library_of, to_numpy
from xpmlp.engines import ENGINES, PRECISIONS, Launcher
from xpmlp.maths import settings
from xpmlp.maths.activations import Activation, Sigmoid
from xpmlp.maths.layers import Context
from xpmlp.maths.losses import Loss
from xpmlp.maths.optimizers import Adam, Optimizer, descend, slot_name
from xpmlp.training import checks, inspection, memory
from xpmlp.training.architecture import build_network
from xpmlp.training.fit import History, check_converged, fit
from xpmlp.training.inspection import Cache, Step
from xpmlp.training.predict import predict
from xpmlp.training.programs import Train


class MLP:
    """A multilayer perceptron.

    Args:
        sizes: The number of inputs, the width of each hidden layer, and the number of outputs.
        activations: One for each layer of weights. By default relu, and at the output whatever
            `loss` calls for, or else identity.
        loss: By default binary cross-entropy after sigmoid, cross-entropy after softmax, and
            squared error after anything else.
        l2: Adds `l2 / 2 * sum(w²)` to the loss. Biases are not penalised.
        init: "he", "lecun", "glorot" or "small_normal". By default, what suits each activation.
        input_scale: Multiplies inputs as they are read, so that pixels can stay `uint8`.
        dtype: "float32" or "float64".
        seed: Fixes the starting weights and the order of the rows, on every backend and engine.
        backend: "auto", "numpy", "cupy", a card such as "cupy:1", or an Array API module.
        engine: "auto", "reference" or "compiled", for `fit`, `predict` and `classify`.
        precision: "tf32" or "bfloat16" lets the CUDA engine multiply wide float32 layers on tensor
            cores. Weights stay float32. Other engines always use full precision.
        n_threads: The most threads for the compiled CPU engine. Results do not depend on it.

    `weights[l]`, of shape (inputs, outputs), and `biases[l]` may be read, edited and assigned.

    >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> net = MLP([2, 8, 1], activations=["tanh", "sigmoid"], seed=0)
    >>> history = net.fit(x, y, optimizer=Adam(0.05), epochs=100)
    >>> net.classify(x).tolist()
    [0, 1, 1, 0]
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activations: Sequence[str | Activation] | None = None,
        *,
        loss: str | Loss | None = None,
        l2: float = 0.0,
        init: str | None = None,
        input_scale: float = 1.0,
        dtype: Any = "float32",
        seed: int | None = None,
        backend: BackendChoice = "auto",
        engine: str = "auto",
        precision: str | None = None,
        n_threads: int | None = None,
    ) -> None:
        self._network = build_network(sizes, activations, loss, init, l2, input_scale, dtype)
        memory.check_model_fits(self._network, self.sizes)
        self.backend, self.engine, self.n_threads = backend, engine, n_threads
        self.precision = precision
        home = self._launcher(None).backend

        rng = np.random.default_rng(None if seed is None else settings.count("seed", seed, 0))
        drawn = (p.initializer(rng, p.shape).astype(self.dtype) for p in self._network.parameters)
        arrays = [home.asarray(array) for array in drawn]
        self.weights: list[Array] = arrays[0::2]
        self.biases: list[Array] = arrays[1::2]
        self._order: Arrays = {"seed": np.asarray(rng.integers(2**32)), "epoch": np.int64(0)}
        self._optimizer_state: Arrays = {}

    @property
    def sizes(self) -> list[int]:
        return [self._network.n_inputs, *(b.shape[0] for b in self._network.parameters[1::2])]

    @property
    def dtype(self) -> str:
        return self._network.dtype

    def fit(
        self,
        x: Array,
        y: Array,
        *,
        optimizer: Optimizer | None = None,
        epochs: int = 30,
        batch_size: int | None = 32,
        sample_weight: Array = None,
        validation_data: tuple[Array, ...] | None = None,
        shuffle: bool = True,
        progress: bool | None = None,
    ) -> History:
        """Train, going on from the current weights and optimizer state.

        Args:
            x: Shape (rows, inputs).
            y: Shape (rows, outputs); or (rows,) for one output, or for a softmax's class labels.
            optimizer: By default `Adam()`.
            batch_size: None is full-batch descent.
            sample_weight: One per row. Only their ratios matter.
            validation_data: `(x, y)` or `(x, y, sample_weight)`, scored after each epoch.
            shuffle: Whether each epoch takes the rows in a new order.
            progress: Whether to show a bar. By default, on a terminal or in a notebook.

        Raises:
            DivergenceError: The model is left as it was before the call.
            KeyboardInterrupt: The model keeps what it has learnt so far.
        """
        network, launcher = self._network, self._launcher(x)
        optimizer = _checked(Adam() if optimizer is None else optimizer)
        epochs = settings.count("epochs", epochs, 0)
        data = checks.dataset(network, launcher.backend, x, y, sample_weight)
        n_rows = data["x"].shape[0]
        rows = (
            n_rows if batch_size is None else min(settings.count("batch_size", batch_size), n_rows)
        )
        shuffle = settings.flag("shuffle", shuffle) and rows < n_rows
        progress = None if progress is None else settings.flag("progress", progress)
        validation = checks.validation_set(network, launcher.backend, validation_data)
        if not launcher.backend.on_gpu:
            memory.check_training_fits(network, len(optimizer.slots), rows)
        return fit(
            Train(network, optimizer, n_rows if shuffle else None),
            self._state(optimizer, launcher.backend),
            data,
            launcher,
            epochs=epochs,
            batch_size=rows,
            validation=validation,
            progress=progress,
            keep=self._keep,
        )

    def predict(self, x: Array) -> Array:
        """The last layer's output, of shape (rows, outputs), as the kind of array that `x` is."""
        return library_of(x).asarray(self._predict(x)[0])

    def classify(self, x: Array) -> Array:
        """Labels, of shape (rows,): the largest output, or whether a single output is above 0.5.

        Several sigmoid outputs are separate labels, and give shape (rows, outputs).
        """
        a, backend = self._predict(x)
        with backend.active():
            if a.shape[1] == 1:
                labels = a[:, 0] > 0.5
            elif isinstance(self._network.output, Sigmoid):
                labels = a > 0.5
            else:
                labels = backend.xp.argmax(a, axis=1)
        return library_of(x).asarray(backend.asarray(labels, "int64"))

    def backprop(self, x: Array, y: Array, sample_weight: Array = None) -> Step:
        """One forward and backward pass, with no update.

        >>> step = MLP([2, 3, 1], seed=0).backprop([[1.0, 2.0]], [0.5])
        >>> [dw.shape for dw in step.dw]
        [(2, 3), (3, 1)]
        """
        backend = get_backend(self.backend, x)
        data = checks.dataset(self._network, backend, x, y, sample_weight)
        with backend.active():
            batch = data["x"], data["y"], data.get("sample_weight")
            step = inspection.backprop(self._network, *batch, self._context(backend))
        return step.to(library_of(x))

    def forward(self, x: Array) -> Cache:
        """The first half of `backprop`."""
        backend = get_backend(self.backend, x)
        rows = checks.inputs(self._network, backend, x)
        with backend.active():
            cache = inspection.forward(self._network, rows, self._context(backend))
        return cache.to(library_of(x))

    def backward(self, cache: Cache, da: Array) -> Step:
        """The second half, for a loss of your own: `da` is its gradient for `cache.a[-1]`."""
        checks.check_type("cache", cache, Cache, "forward")
        backend = get_backend(self.backend, cache.x)
        da = checks.output_gradient(self._network, backend, cache, da)
        with backend.active():
            kept = Cache(cache.x, cache.z, cache.a).to(backend, self.dtype)
            step = inspection.backward(self._network, kept, da, self._context(backend))
        return step.to(library_of(cache.x))

    def update(self, step: Step, optimizer: Optimizer) -> None:
        """Move the parameters by `step.dw` and `step.db`, as one step of `fit` would."""
        checks.check_type("step", step, Step, "backprop or backward")
        backend, network = get_backend(self.backend, step.x), self._network
        state = self._state(_checked(optimizer), backend)
        with backend.active(), np.errstate(all="ignore"):
            # A gradient that has overflowed is divergence, and is reported as that below.
            lists = {"dw": step.dw, "db": step.db}
            gradients = checks.parameters(network, backend, lists, finite=False)
            moved = descend(optimizer, network.parameters, state, gradients, xp=backend.xp)
        check_converged(moved, backend)
        self._keep({**state, **moved})

    def to(self, backend: BackendChoice) -> Self:
        """Move this model, optimizer state included, and compute on `backend` from now on."""
        target = get_backend(backend)
        state = {**self._values(target), **self._optimizer_state, **self._order}
        self._keep({name: target.asarray(array) for name, array in state.items()})
        self.backend = backend
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds nothing of a GPU, so it opens on a machine without CuPy."""
        state, home = dict(vars(self)), library_of(self.weights[0])
        if home.on_gpu:
            state["weights"] = [to_numpy(w) for w in self.weights]
            state["biases"] = [to_numpy(b) for b in self.biases]
            state["_optimizer_state"] = {k: to_numpy(x) for k, x in self._optimizer_state.items()}
        if not isinstance(self.backend, str):  # A module cannot be pickled.
            backend = get_backend(self.backend, self.weights[0])
            state["backend"] = backend.name if backend.on_gpu else backend
        return state

    def __repr__(self) -> str:
        return f"<MLP {'-'.join(map(str, self.sizes))}, {self._network.loss}, {self.dtype}>"

    def _predict(self, x: Array) -> tuple[Array, Backend]:
        launcher = self._launcher(x)
        backend = launcher.backend
        x = checks.inputs(self._network, backend, x)
        return predict(self._network, self._values(backend), x, launcher), backend

    def _launcher(self, x: Array) -> Launcher:
        engine = settings.look_up("engine", self.engine, {name: name for name in ENGINES})
        threads = None if self.n_threads is None else settings.count("n_threads", self.n_threads)
        if self.precision is not None:
            settings.look_up("precision", self.precision, dict.fromkeys(PRECISIONS))
            if self.dtype != "float32":
                raise ValueError(f'precision={self.precision!r} needs dtype="float32". Drop one.')
        return Launcher(get_backend(self.backend, x), engine, threads, self.precision)

    def _context(self, backend: Backend) -> Context:
        return Context(backend.xp, self._values(backend), training=True)

    def _values(self, backend: Backend) -> Arrays:
        """The parameters by name. Users may have changed them, so they are checked each time."""
        lists = {"weights": self.weights, "biases": self.biases}
        return checks.parameters(self._network, backend, lists)

    def _state(self, optimizer: Optimizer, backend: Backend) -> Arrays:
        """All that training changes. An optimizer with other slots than the last starts afresh."""
        values, kept = self._values(backend), self._optimizer_state
        slots = {slot_name(p, s): p for p in self._network.parameters for s in optimizer.slots}
        if kept.keys() != {"t", *slots}:
            zero = np.zeros((), self.dtype)
            kept = {name: np.broadcast_to(zero, p.shape) for name, p in slots.items()}
            kept["t"] = np.int64(0)
        return {**values, **{k: backend.asarray(v) for k, v in {**kept, **self._order}.items()}}

    def _keep(self, state: Arrays) -> None:
        rest = dict(state)
        arrays = [rest.pop(p.name) for p in self._network.parameters]
        order = {name: NUMPY.asarray(rest.pop(name)) for name in self._order}
        self.weights, self.biases = arrays[0::2], arrays[1::2]
        self._order, self._optimizer_state = order, rest


def _checked(optimizer: Optimizer) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"optimizer={optimizer!r} is not an optimizer. "
            "Pass one such as xpmlp.SGD(0.1), xpmlp.Adam(1e-3) or xpmlp.AdamW(1e-3)."
        )
    settings.check_frozen("optimizer", optimizer)
    return optimizer
