"""Scoring a batch's outputs against its targets: the loss, its slope, and the accuracy."""

from typing import Any, NamedTuple

from xpmlp.arrays import Array, Namespace
from xpmlp.maths.activations import ACTIVATIONS, Softmax, back_through_activation
from xpmlp.maths.contracts import fitted, lent, loss_terms
from xpmlp.maths.losses import BinaryCrossEntropy, CrossEntropy
from xpmlp.maths.network import Network


class Rows(NamedTuple):
    """A batch: its inputs, its targets, and its sample weights: one a row, or one an output."""

    x: Array
    y: Array = None
    s: Array | None = None


class Targets(NamedTuple):
    """What a batch is scored against: its targets, in the outputs' dtype, and sample weights."""

    y: Array
    s: Array | None
    n: Any
    """What the sum over the rows is divided by."""

    def share(self, rows: Array) -> Array:
        """Each row's share in the weighted mean over the batch."""
        return (rows if self.s is None else rows * self.s) / self.n


def targets(network: Network, a: Array, y: Array, s: Array | None, *, xp: Namespace) -> Targets:
    """The `Targets` for outputs `a`, with labels spread out and smoothed."""
    y = xp.astype(y, a.dtype) if network.loss.target_width else _spread_labels(y, a, xp)
    if network.label_smoothing:
        classes = network.n_outputs if isinstance(network.output, Softmax) else 2
        y = y * (1 - network.label_smoothing) + network.label_smoothing / classes
    if s is None or not network.by_weight:
        return Targets(y, s, a.shape[0])
    total = xp.sum(s)
    return Targets(y, s, xp.where(total > 0, total, 1.0))


def mean_loss(network: Network, z: Array, a: Array, targets: Targets, *, xp: Namespace) -> Array:
    """sum(s * loss(a, y)) / n, which is the objective without its penalty."""
    terms = network.loss.forward(*lent(network.loss, xp, z, a, targets.y), xp=xp)
    by_output = targets.s is not None and targets.s.shape[1] > 1
    terms = loss_terms(network.loss, terms, a, xp, by_output=by_output)
    terms = xp.sum(terms * targets.s if by_output else terms, axis=1, keepdims=True)
    return xp.sum(terms / targets.n if by_output else targets.share(terms))


def da(network: Network, a: Array, targets: Targets, *, xp: Namespace) -> Array:
    """∂L/∂a, the slope of the objective for the network's outputs."""
    slopes = network.loss.backward(*lent(network.loss, xp, a, targets.y), xp=xp)
    return targets.share(fitted(network.loss, "backward gave da", slopes, a, xp))


def dz(network: Network, z: Array, a: Array, targets: Targets, *, xp: Namespace) -> Array:
    """∂L/∂z. After the loss's canonical link, the factors that saturate cancel on paper."""
    if network.loss.link and network.output == ACTIVATIONS[network.loss.link]:
        return targets.share(a - targets.y)
    return back_through_activation(network.output, da(network, a, targets, xp=xp), z, a, xp)


def has_accuracy(network: Network) -> bool:
    return isinstance(network.loss, BinaryCrossEntropy | CrossEntropy)


def accuracy(network: Network, z: Array, y: Array, s: Array | None, *, xp: Namespace) -> Array:
    """The weighted share of labels that are right. A tie with a wrong class is wrong."""
    if isinstance(network.loss, BinaryCrossEntropy):
        right = xp.astype((z > 0) == (xp.astype(y, z.dtype) > 0.5), z.dtype)
        right = xp.mean(right if s is None else right * s, axis=1, keepdims=True)
        return xp.sum(right / z.shape[0])
    wanted = _spread_labels(y, z, xp)
    if y.shape[1] > 1:  # Soft targets: the likeliest class.
        wanted = xp.astype(wanted == xp.max(wanted, axis=1, keepdims=True), z.dtype)
    # The softmax has this difference already.
    largest = z - xp.max(z, axis=1, keepdims=True) >= 0
    rivals = xp.sum(xp.where(largest, 1 - wanted, 0.0), axis=1, keepdims=True)
    right = xp.astype(rivals == 0, z.dtype)
    return xp.sum((right if s is None else right * s) / z.shape[0])


def _spread_labels(y: Array, a: Array, xp: Namespace) -> Array:
    """`y` with the shape and dtype of `a`: a column of class labels becomes one-hot rows."""
    if y.shape[1] != a.shape[1]:
        y = y == xp.arange(a.shape[1], dtype=y.dtype, device=y.device)
    return xp.astype(y, a.dtype, copy=False)
