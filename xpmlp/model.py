"""`MLP`: the arrays of one network, and everything a user does with them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, Backend, BackendChoice, get_backend, library_of, to_numpy
from xpmlp.engines import Launcher
from xpmlp.maths import settings
from xpmlp.maths.activations import Activation, Sigmoid
from xpmlp.maths.layers import Context
from xpmlp.maths.losses import Loss
from xpmlp.maths.optimizers import Adam, Optimizer, descend
from xpmlp.maths.schedules import Schedule
from xpmlp.training import checks, inspection
from xpmlp.training.architecture import build_network
from xpmlp.training.fit import History, Watchers, fit
from xpmlp.training.inspection import Cache, Step
from xpmlp.training.memory import check_model_fits
from xpmlp.training.options import (
    asks_to_stop,
    check_callbacks,
    check_launcher,
    check_optimizer,
    check_patience,
    check_schedule,
)
from xpmlp.training.predict import evaluate, hidden_activations, predict
from xpmlp.training.session import Descent, Session
from xpmlp.training.sparse import is_sparse
from xpmlp.training.state import DivergenceError, Memory, check_converged
from xpmlp.training.weighting import ClassWeight


class MLP:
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
        init: "he", "lecun", "glorot" or "small_normal". By default, what suits each activation.
        input_scale: Multiplies inputs as they are read, so that pixels can stay `uint8`.
        dtype: "float32" or "float64".
        seed: Fixes the starting weights, row order and dropout, on every backend and engine.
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
        dropout: float | Sequence[float] = 0.0,
        label_smoothing: float = 0.0,
        init: str | None = None,
        input_scale: float = 1.0,
        dtype: Any = "float32",
        seed: int | None = None,
        backend: BackendChoice = "auto",
        engine: str = "auto",
        precision: str | None = None,
        n_threads: int | None = None,
    ) -> None:
        self._network = build_network(
            sizes, activations, loss, init, l2, input_scale, dtype, dropout, label_smoothing
        )
        check_model_fits(self._network)
        self.backend, self.engine, self.n_threads = backend, engine, n_threads
        self.precision = precision
        home = self._launcher(None).backend

        rng = np.random.default_rng(None if seed is None else settings.count("seed", seed, 0))
        drawn = (p.initializer(rng, p.shape).astype(self.dtype) for p in self._network.parameters)
        arrays = [home.asarray(array) for array in drawn]
        self.weights: list[Array] = arrays[0::2]
        self.biases: list[Array] = arrays[1::2]
        self._memory = Memory(seed=int(rng.integers(2**32)))

    @property
    def sizes(self) -> list[int]:
        return list(self._network.sizes)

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
        schedule: str | Schedule | None = None,
        sample_weight: Array = None,
        class_weight: ClassWeight = None,
        validation_data: tuple[Array, ...] | None = None,
        patience: int | None = None,
        callbacks: Sequence[Callable[["MLP", History], bool | None]] = (),
        shuffle: bool = True,
        progress: bool | None = None,
    ) -> History:
        """Train, going on from the current weights and optimizer state.

        Args:
            x: Shape (rows, inputs), dense or a SciPy sparse matrix.
            y: Shape (rows, outputs); or (rows,) for one output, or for a softmax's class labels.
            optimizer: By default `Adam()`.
            batch_size: None is full-batch descent.
            schedule: "cosine", "step", "warm_up", "one_cycle" or one of `xpmlp.schedules`. It
                scales the learning rate over the epochs of this call.
            sample_weight: One per row. Only their ratios matter.
            class_weight: "balanced", or a weight for each label that should not have 1.
            validation_data: `(x, y)` or `(x, y, sample_weight)`, scored after each epoch.
            patience: Stop after this many epochs with no new lowest validation loss. However
                training ends, the weights are then those of the best epoch.
            callbacks: Called with the model and the history after each epoch. One may edit the
                weights, or return True to stop.
            shuffle: Whether each epoch takes the rows in a new order.
            progress: Whether to show a bar. By default, on a terminal or in a notebook.

        Raises:
            DivergenceError: The model is left as it was before the call.
            KeyboardInterrupt: The model keeps what it has learnt so far.
        """
        network, launcher = self._network, self._launcher(x)
        backend, epochs = launcher.backend, settings.count("epochs", epochs, 0)
        progress = None if progress is None else settings.flag("progress", progress)
        data = checks.dataset(network, backend, x, y, sample_weight, class_weight=class_weight)
        descent = Descent(
            check_optimizer(Adam() if optimizer is None else optimizer),
            data["x"].shape[0] if batch_size is None else settings.count("batch_size", batch_size),
            settings.flag("shuffle", shuffle),
            schedule=check_schedule(schedule),
            epochs_in_schedule=max(epochs, 1),
        )
        held_out = checks.validation_set(network, backend, validation_data)
        check_callbacks(callbacks)

        def call_back(history: History) -> bool:
            self._keep(session.parameters(), session.memory())
            answers = [callback(self, history) for callback in callbacks]
            session.set_parameters(self._values(backend))
            return any(map(asks_to_stop, answers))

        watchers = Watchers(
            partial(evaluate, network, data=held_out, launcher=launcher) if held_out else None,
            check_patience(patience, held_out),
            call_back if callbacks else None,
        )
        before = self.weights, self.biases, self._memory
        session = Session(network, self._values(backend), self._memory, data, descent, launcher)
        history = History(backend.name, session.engine)
        try:
            fit(session, history, epochs, watchers, progress, self._keep)
        except DivergenceError:
            self.weights, self.biases, self._memory = before
            raise
        except BaseException:  # A callback's own error, for one.
            if watchers.patience and watchers.patience.best_parameters:
                self._keep(watchers.patience.best_parameters, self._memory)
            raise
        return history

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

    def hidden_activations(self, x: Array) -> list[Array]:
        """The output of each hidden layer, of shape (rows, width), with no dropout."""
        launcher = self._launcher(x)
        rows = checks.inputs(self._network, launcher.backend, x)
        layers = hidden_activations(self._network, self._values(launcher.backend), rows, launcher)
        return [library_of(x).asarray(a) for a in layers]

    def backprop(self, x: Array, y: Array, sample_weight: Array = None) -> Step:
        """One forward and backward pass, with no update. Dropout applies, as in `fit`.

        >>> step = MLP([2, 3, 1], seed=0).backprop([[1.0, 2.0]], [0.5])
        >>> [dw.shape for dw in step.dw]
        [(2, 3), (3, 1)]
        """
        backend = get_backend(self.backend, x)
        data = checks.dataset(self._network, backend, _dense(x), y, sample_weight)
        with backend.active():
            batch = data["x"], data["y"], data.get("sample_weight")
            step = inspection.backprop(self._network, *batch, self._context(backend, data["x"]))
        return step.to(library_of(x))

    def forward(self, x: Array) -> Cache:
        """The first half of `backprop`."""
        backend = get_backend(self.backend, x)
        rows = checks.inputs(self._network, backend, _dense(x))
        with backend.active():
            cache = inspection.forward(self._network, rows, self._context(backend, rows))
        return cache.to(library_of(x))

    def backward(self, cache: Cache, da: Array) -> Step:
        """The second half, for a loss of your own: `da` is its gradient for `cache.a[-1]`."""
        checks.check_type("cache", cache, Cache, "forward")
        backend = get_backend(self.backend, cache.x)
        da = checks.output_gradient(self._network, backend, cache, da)
        with backend.active():
            kept = Cache(cache.x, cache.z, cache.a).to(backend, self.dtype)
            step = inspection.backward(self._network, kept, da, self._context(backend, da))
        return step.to(library_of(cache.x))

    def update(self, step: Step, optimizer: Optimizer) -> None:
        """Move the parameters by `step.dw` and `step.db`, as one step of `fit` would."""
        checks.check_type("step", step, Step, "backprop or backward")
        backend, network = get_backend(self.backend, step.x), self._network
        slots = self._memory.slots_for(network, check_optimizer(optimizer), backend)
        state = {**self._values(backend), **slots}
        with backend.active(), np.errstate(all="ignore"):
            # A gradient that has overflowed is divergence, and is reported as that below.
            lists = {"dw": step.dw, "db": step.db}
            gradients = checks.parameters(network, backend, lists, finite=False)
            moved = descend(optimizer, network.parameters, state, gradients, xp=backend.xp)
        check_converged(moved, backend)
        self._keep(moved, replace(self._memory, optimizer={name: moved[name] for name in slots}))

    def to(self, backend: BackendChoice) -> Self:
        """Move this model, optimizer state included, and compute on `backend` from now on."""
        target = get_backend(backend)
        self._keep(self._values(target), self._memory.to(target))
        self.backend = backend
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds nothing of a GPU, so it opens on a machine without CuPy."""
        state, home = dict(vars(self)), library_of(self.weights[0])
        if home.on_gpu:
            state["weights"] = [to_numpy(w) for w in self.weights]
            state["biases"] = [to_numpy(b) for b in self.biases]
            state["_memory"] = self._memory.to(NUMPY)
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
        backend = get_backend(self.backend, x)
        return check_launcher(backend, self.engine, self.n_threads, self.precision, self.dtype)

    def _context(self, backend: Backend, x: Array) -> Context:
        xp, values = backend.xp, {**self._values(backend), **self._memory.noise(backend)}
        positions = xp.arange(x.shape[0], dtype=xp.int64, device=backend.device)
        return Context(xp, values, training=True, positions=positions)

    def _values(self, backend: Backend) -> Arrays:
        """The parameters by name. Users may have changed them, so they are checked each time."""
        lists = {"weights": self.weights, "biases": self.biases}
        return checks.parameters(self._network, backend, lists)

    def _keep(self, parameters: Arrays, memory: Memory) -> None:
        arrays = [parameters[p.name] for p in self._network.parameters]
        self.weights, self.biases, self._memory = arrays[0::2], arrays[1::2], memory


def _dense(x: Array) -> Array:
    if is_sparse(x):
        raise TypeError("x is a sparse matrix, whose gradient would be dense. Pass x.toarray().")
    return x
