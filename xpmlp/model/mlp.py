"""`MLP`. Its methods are thin: the files beside this one do the longer work."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from xpmlp import validation
from xpmlp.arrays import Array, Arrays
from xpmlp.backend import NUMPY, BackendChoice, get_backend, library_of, to_numpy
from xpmlp.data.opening import input_windows, needs_windows
from xpmlp.data.weights import ClassWeight
from xpmlp.io import pytorch, scikit_learn
from xpmlp.io.atomic import FilePath
from xpmlp.io.model_file import ModelFile
from xpmlp.io.values import Formulas
from xpmlp.maths.activations import Activation, Identity, Sigmoid
from xpmlp.maths.architecture import Architecture
from xpmlp.maths.contracts import copied
from xpmlp.maths.initializers import Initializer
from xpmlp.maths.layer_list import LayerList
from xpmlp.maths.layers import Layer
from xpmlp.maths.layout import starting_values
from xpmlp.maths.losses import LOSSES, Loss
from xpmlp.maths.optimizers import Optimizer
from xpmlp.maths.schedules import Schedule
from xpmlp.maths.summary import name_of, table
from xpmlp.model import along as derivatives
from xpmlp.model import files, fitting, inspection, own_loop
from xpmlp.model.base import Model, holder_of
from xpmlp.model.optimizer_state import NamedState, from_names
from xpmlp.training.history import FitProgress, History
from xpmlp.training.limits import check_model_fits
from xpmlp.training.parameters import Parameters
from xpmlp.training.passes import Cache, Step
from xpmlp.training.stand_ins import gradients_along
from xpmlp.training.state import RandomState, TrainState

Callbacks = Sequence[Callable[[Any, History], bool | None]]


def _fixed(name: str) -> Any:
    """A read-only property for an argument of `MLP`. Assigning it would silently do nothing."""

    def read(net: "MLP") -> Any:
        source = net._network.layout if name == "sizes" else net._architecture
        if not hasattr(source, name):
            raise AttributeError(f"A model made by from_layers has no {name}. Read its layers.")
        value = getattr(source, name)
        return list(value) if isinstance(value, list | tuple) else value

    def refuse(net: "MLP", value: object) -> None:
        raise AttributeError(
            f"{name} is fixed when an MLP is made. Make another with {name}={value!r}, and assign "
            "this one's weights, biases and norms to it."
        )

    return property(read, refuse)


class MLP(Model):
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
        precision: "bfloat16", or on a GPU "tf32", rounds the operands of wide float32 products
            where the hardware gains by it. Sums, weights and the optimizer stay in float32.
        n_threads: The most threads for the compiled CPU engine. Results do not depend on it.

    `weights[l]`, of shape (inputs, outputs), and `biases[l]` may be read, edited and assigned.
    So may `norms`, which holds the other arrays by name, and `parameters`, which shows them all.

    >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> net = MLP([2, 8, 1], activations=["tanh", "sigmoid"], seed=0)
    >>> history = net.fit(x, y, optimizer=Adam(0.05), epochs=100)
    >>> net.classify(x).tolist()
    [0, 1, 1, 0]
    """

    _progress: FitProgress | None = None
    """The fit's progress in the checkpoint that the model came from, until it is trained on."""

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
        architecture = Architecture(sizes, activations, loss, *parts)
        self._begin(architecture, init, seed, (backend, engine, precision, n_threads))

    @classmethod
    def from_layers(
        cls,
        n_inputs: int,
        layers: Sequence[Any],
        *,
        loss: str | Loss | None = None,
        l2: float = 0.0,
        label_smoothing: float = 0.0,
        frozen: Iterable[int] = (),
        init: "str | Initializer | None" = None,
        input_scale: float = 1.0,
        dtype: Any = "float32",
        seed: int | None = None,
        backend: BackendChoice = "auto",
        engine: str = "auto",
        precision: str | None = None,
        n_threads: int | None = None,
    ) -> Self:
        """A model from a list of `xpmlp.layers`, layers of your own, and activations or names.

        A last activation is the output's. For `frozen`, a layer and the activation after it count
        as one: `print(net)` shows the numbers. The other arguments are those of `MLP`.

        >>> from xpmlp.layers import Dense, Residual
        >>> MLP.from_layers(2, [Dense(8), Residual(["relu", Dense(8)]), Dense(3), "softmax"])
        <MLP 2-8-8-3, CrossEntropy, float32>
        """
        given = LayerList(n_inputs, layers, loss, l2, label_smoothing, frozen, input_scale, dtype)
        net = object.__new__(cls)
        net._begin(given, init, seed, (backend, engine, precision, n_threads))
        return net

    weights, biases, norms = map(holder_of, ("weights", "biases", "others"))
    sizes, activations, loss = map(_fixed, ("sizes", "activations", "loss"))
    l2, dropout, label_smoothing = map(_fixed, ("l2", "dropout", "label_smoothing"))
    normalization, residual = map(_fixed, ("normalization", "residual"))
    input_scale, dtype = map(_fixed, ("input_scale", "dtype"))

    @property
    def layers(self) -> list[Layer]:
        """The layers, as `frozen` numbers them. The output's activation is not among them."""
        return list(self._network.layers)

    @property
    def parameters(self) -> Parameters:
        """Every array by name, as in "weights[0]". Read, edit or assign them."""
        return self._state.parameters  # type: ignore[no-any-return]

    @parameters.setter
    def parameters(self, arrays: Mapping[str, Array]) -> None:
        if strays := set(arrays) ^ set(names := [*self.parameters]):
            raise ValueError(f"parameters lacks, or cannot have, {min(strays)}. Give it {names}.")
        held = Parameters(self._network.layout, *self._network.layout.by_kind(arrays))
        vars(self)["_held"] = self._state._replace(parameters=held)

    @property
    def optimizer_state(self) -> NamedState | None:
        """The count of steps, "t", and each slot by name, as in "weights[0].m"; or None.

        Read, edit or assign it. Assigning None starts the optimizer afresh.
        """
        return (state := self._state.optimizer) and NamedState(self, state)

    @optimizer_state.setter
    def optimizer_state(self, arrays: Mapping[str, Array] | None) -> None:
        state = self._state
        new = None if arrays is None else from_names(arrays, state.optimizer, self._network)
        vars(self)["_held"] = state._replace(optimizer=new)

    @property
    def frozen(self) -> tuple[int, ...]:
        return tuple(self._architecture.frozen)

    @frozen.setter
    def frozen(self, layers: Iterable[int]) -> None:
        self._build(replace(self._architecture, frozen=layers))

    def fit(
        self,
        x: Array,
        y: Array = None,
        *,
        optimizer: Optimizer | None = None,
        epochs: int = 30,
        batch_size: int | None = 32,
        schedule: str | Schedule | None = None,
        sample_weight: Array = None,
        class_weight: ClassWeight = None,
        validation_data: Any = None,
        patience: int | None = None,
        callbacks: Callbacks = (),
        snapshots: int | None = None,
        diagnostics: bool = False,
        checkpoint: FilePath | None = None,
        checkpoint_every: int = 1,
        resume: bool = False,
        shuffle: bool = True,
        progress: bool | None = None,
        comm: Any = None,
    ) -> History:
        """Train, going on from the current weights and optimizer state.

        Args:
            x: Shape (rows, inputs), dense or a SciPy sparse matrix. A large memory map is read a
                window at a time. Without `y`, it is chunks: anything that yields `(x, y)` or
                `(x, y, sample_weight)` again each epoch, or a function that does.
            y: Shape (rows, outputs); or (rows,) for one output, or for a softmax's class labels.
            optimizer: By default `Adam()`.
            batch_size: None is full-batch descent.
            schedule: "cosine", "step", "warm_up", "one_cycle" or a `Schedule`. It scales the
                learning rate over the epochs of this call.
            sample_weight: One per row, or one per output of each row; a target of weight 0 may
                then be NaN. Only their ratios matter.
            class_weight: "balanced", or a weight for each label that should not have 1.
            validation_data: `(x, y)`, `(x, y, sample_weight)` or chunks, scored after each epoch.
            patience: Stop after this many epochs with no new lowest validation loss. However
                training ends, the weights and their average are then the best epoch's.
            callbacks: Called with the model and the history after each epoch. One may edit the
                weights, `frozen` or a formula's attributes, or return True to stop.
            snapshots: Copy the parameters into the history after every so many epochs.
            diagnostics: Record each layer's gradient norm and its share of dead units.
            checkpoint: A file to save to after every `checkpoint_every` epochs, and at the end.
            resume: If this model was loaded from a checkpoint, finish the call that wrote it.
                Other data or arguments than that call had are an error.
            shuffle: Whether each epoch takes the rows in a new order.
            progress: Whether to show a bar. By default, on a terminal or in a notebook.
            comm: An mpi4py communicator, whose ranks all make this call, each with its own rows.
                They train one model, starting from rank 0's. `batch_size` counts all their rows.

        Raises:
            DivergenceError: The model is left as it was before the call.
            KeyboardInterrupt: The model keeps what it has learnt so far.
        """
        return fitting.fit(self, SimpleNamespace(**locals()))

    def predict(self, x: Array) -> Array:
        """The last layer's output, of shape (rows, outputs), as the kind of array that `x` is.

        Like `fit`, it reads a large memory map by windows, and takes chunks: of `x`, or `(x, y)`.
        """
        if type(x) is np.ndarray and (a := self._predict_unchecked(x)) is not None:
            return a
        a = self._outputs(x)
        return library_of(x).asarray(a)

    def classify(self, x: Array) -> Array:
        """Labels, of shape (rows,): the largest output, or whether a single output is above 0.5.

        Several sigmoid outputs are separate labels, and give shape (rows, outputs).
        """
        a = self.predict(x) if type(x) is np.ndarray else self._outputs(x)
        with (backend := library_of(a)).active():
            if a.shape[1] == 1:
                labels = a[:, 0] > 0.5
            elif isinstance(self._network.output, Sigmoid):
                labels = a > 0.5
            else:
                labels = backend.xp.argmax(a, axis=1)
        return library_of(x).asarray(backend.asarray(labels, "int64"))

    def hidden_activations(self, x: Array) -> list[Array]:
        """The output of each hidden layer, of shape (rows, width), with no dropout."""
        return [library_of(x).asarray(a) for a in self._predict(x, self._launcher(x), hidden=True)]

    def input_gradients(self, x: Array, y: Array = None, *, output: int | None = None) -> Array:
        """For each row, the gradient for its inputs of one number, with the shape of `x`.

        That number is the row's loss if `y` is given, or else the chosen `output`, or else
        whichever output is largest. The network runs as in `predict`.

        >>> net = MLP([2, 1], seed=0)
        >>> net.weights[0][:, 0] = [3, -1]
        >>> net.input_gradients([[0.5, 0.5]]).tolist()
        [[3.0, -1.0]]
        """
        return inspection.input_gradients(self, x, y, output)

    def explain(
        self, optimizer: Optimizer | None = None, batch_size: int = 32, *, source: bool = True
    ) -> str:
        """The fused plan of a training step and, with `source`, the code generated for it.

        The plan has phases, between which threads meet. Each line within one is a kernel.
        """
        return "\n\n".join(inspection.explain(self, optimizer, batch_size)[: 2 if source else 1])

    def backprop(self, x: Array, y: Array, sample_weight: Array = None) -> Step:
        """One forward and backward pass, with no update. Dropout applies, as in `fit`.

        >>> step = MLP([2, 3, 1], seed=0).backprop([[1.0, 2.0]], [0.5])
        >>> [dw.shape for dw in step.dw]
        [(2, 3), (3, 1)]
        """
        return own_loop.backprop(self, x, y, sample_weight)

    def forward(self, x: Array, *, along: Sequence[Any] = (), order: int = 1) -> Cache:
        """A forward pass as in training, with all that `backward` needs. Dropout draws anew.

        Args:
            along: Directions to differentiate the output along, for `cache.slopes`. Each is the
                number of a column of `x`, or an array of the shape of `x`.
            order: 2 gives `cache.curvatures` too.

        >>> net = MLP([2, 1], ["exp"], init=lambda rng, shape: [[3.0], [1.0]])
        >>> cache = net.forward([[0.0, 0.0]], along=[0], order=2)
        >>> cache.slopes[0].tolist(), cache.curvatures[0].tolist()
        ([[3.0]], [[9.0]])
        """
        if order == 1 and type(along) is tuple and not along:
            return own_loop.forward(self, x)
        return derivatives.forward(self, x, along, order)

    def backward(
        self, cache: Cache, da: Array = None, *, dslopes: Any = None, dcurvatures: Any = None
    ) -> Step:
        """A backward pass for a loss of your own: `da` is its gradient for `cache.a[-1]`.

        `dslopes` and `dcurvatures` list its gradients for `cache.slopes` and `cache.curvatures`.
        None stands for zeros. The step is for the weights as `forward` found them.
        """
        own_loop.check_cache(self, cache)
        if cache._kept.along:
            return derivatives.backward(self, cache, da, dslopes, dcurvatures)
        if da is None or dslopes is not None or dcurvatures is not None:
            gradients_along(cache, dslopes, dcurvatures)
            da = np.zeros(cache.a[-1].shape) if da is None else da
        return own_loop.backward(self, cache, da)

    def update(self, step: Step, optimizer: Optimizer) -> None:
        """Move the parameters by `step.dw` and `step.db`, as one step of `fit` would."""
        own_loop.update(self, step, optimizer)
        vars(self)["_progress"] = None

    def to(self, backend: BackendChoice) -> Self:
        """Move this model, optimizer state included, and compute on `backend` from now on."""
        self._keep(self._checked_state(get_backend(backend)))
        self.backend = backend
        return self

    def averaged(self) -> Self:
        """A new model with the moving average of the weights that an optimizer's `ema` keeps.

        Running statistics are averaged with them. Frozen layers are taken as they are now.
        """
        parameters, optimizer, random = self._checked_state(home := library_of(self.weights[0]))
        if optimizer is None or optimizer.averages is None:
            raise ValueError("No average has been kept. Train with, say, xpmlp.Adam(ema=0.999).")
        layout = self._network.layout
        still = set().union(*(x.all_names() for x in layout.root.inner if x.frozen))
        # A model saved in format 1 gives the averaged model that it gave then.
        still |= set(layout.untrained if optimizer.kind is None else ())
        parameters |= {name: x for name, x in optimizer.averages.items() if name not in still}
        with home.active():
            copies = copied(parameters, home.xp)
        twin = copy.copy(self)
        twin.backend, twin._progress = self.backend, None
        twin._keep(TrainState(copies, None, random))
        return twin

    def save(self, path: FilePath) -> None:
        """Write the model and its optimizer's state to one file, which `xpmlp.load` reads.

        If this fails or is killed, a file that was already there is left whole.
        """
        files.write(path, self, self._checked_state(NUMPY), self._progress)

    def to_onnx(self, path: FilePath) -> None:
        """Write `predict` as an ONNX model, with the input "x" and the output "a".

        It comes from the traced equations, so it may hold formulas of your own.
        """
        files.write_onnx(path, self)

    def to_torch(self) -> Any:
        """A `torch.nn.Sequential` that predicts the same, with copies of the weights."""
        if isinstance(self._architecture, LayerList):
            raise ValueError("to_torch is for a model made by MLP(sizes). Use to_onnx.")
        return pytorch.to_sequential(self._architecture, self._checked_state(NUMPY).parameters)

    @classmethod
    def from_torch(cls, model: Any, **options: Any) -> Self:
        """A model from a `torch.nn.Sequential`. `options` go to `MLP`, as in `loss="huber"`.

        If `model` gives logits, `loss="cross_entropy"` or `"binary_cross_entropy"` adds the
        softmax or sigmoid that xpmlp's losses follow, and `loss="poisson"` adds exp.
        """
        arguments, parameters = pytorch.from_sequential(model)
        if options.get("loss") is not None and arguments["activations"][-1] == Identity():
            needs = validation.formula("loss", options["loss"], Loss, LOSSES).outputs
            arguments["activations"][-1] = (*needs, "identity")[0]
        return cls._with_parameters(parameters, arguments | options)

    @classmethod
    def from_sklearn(cls, estimator: Any, **options: Any) -> Self:
        """A model from a fitted `MLPClassifier` or `MLPRegressor`, scikit-learn's or xpmlp's.

        `classify` then gives places in its `classes_`.
        """
        if hasattr(estimator, "_architecture"):
            # An estimator's alpha is divided by the batch's size, so it is no value for l2.
            arguments = copy.deepcopy(vars(estimator._architecture)) | {"l2": 0.0}
            parameters = estimator._checked_state(NUMPY).parameters
        else:
            arguments, parameters = scikit_learn.from_estimator(estimator)
        return cls._with_parameters(parameters, arguments | options)

    def __repr__(self) -> str:
        sizes, loss = "-".join(map(str, self.sizes)), name_of(self._network.loss)
        rounded = f", {self.precision} products" if self.precision else ""
        return f"<MLP {sizes}, {loss}, {self.dtype}{rounded}>"

    def __str__(self) -> str:
        rounded = f"; wide products in {self.precision}" if self.precision else ""
        return table(self._architecture, self._network) + rounded

    @classmethod
    def _with_parameters(cls, parameters: Arrays, arguments: dict[str, Any]) -> Self:
        net = cls(**arguments)
        if net._state.parameters.keys() != parameters.keys():
            raise ValueError("The options add or drop layers. Leave out sizes and normalization.")
        net._state.parameters.update({k: np.array(x, order="C") for k, x in parameters.items()})
        return net.to(net.backend)

    @classmethod
    def _read(cls, file: ModelFile, formulas: Formulas) -> Self:
        return files.read(object.__new__(cls), file, formulas)  # type: ignore[no-any-return]

    def _begin(self, architecture: Any, init: Any, seed: Any, where: tuple[Any, ...]) -> None:
        self._build(architecture)
        check_model_fits(network := self._network)
        self.backend, self.engine, self.precision, self.n_threads = where
        home = self._launcher(None).backend
        rng = np.random.default_rng(None if seed is None else validation.count("seed", seed, 0))
        drawn = starting_values(network.layers, network.layout, network.output, init, rng)
        parameters = {k: home.asarray(np.array(x, network.dtype, order="C")) for k, x in drawn}
        self._keep(TrainState(parameters, None, RandomState(int(rng.integers(2**32)))))

    def _build(self, architecture: Architecture | LayerList) -> None:
        self._architecture, self._network = architecture, architecture.network()

    def _outputs(self, x: Array) -> Array:
        """What `predict` gives, on whichever backend it was computed."""
        launcher, network = self._launcher(x), self._network
        if not needs_windows(x, launcher.backend):
            return self._predict(x, launcher)
        parts = [np.empty((0, network.n_outputs), network.dtype)]
        windows = input_windows(network, launcher.backend, x)
        parts += (to_numpy(self._predict(window, launcher)) for window in windows)
        return np.concatenate(parts)
