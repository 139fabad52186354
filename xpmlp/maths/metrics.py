"""Figures that are reported, and not trained on."""

from xpmlp.arrays import Array, Namespace
from xpmlp.maths.losses import BinaryCrossEntropy, CrossEntropy
from xpmlp.maths.network import Network, spread_labels


def has_accuracy(network: Network) -> bool:
    return isinstance(network.loss, BinaryCrossEntropy | CrossEntropy)


def accuracy(network: Network, z: Array, y: Array, s: Array | None, *, xp: Namespace) -> Array:
    """The weighted share of labels that are right. A tie with a wrong class is wrong."""
    if isinstance(network.loss, BinaryCrossEntropy):
        right = xp.astype((z > 0) == (xp.astype(y, z.dtype) > 0.5), z.dtype)
        right = xp.mean(right, axis=1, keepdims=True)
    else:
        wanted = spread_labels(y, z, xp=xp)
        if y.shape[1] > 1:  # Soft targets: the likeliest class.
            wanted = xp.astype(wanted == xp.max(wanted, axis=1, keepdims=True), z.dtype)
        # The softmax has this difference already.
        largest = z - xp.max(z, axis=1, keepdims=True) >= 0
        rivals = xp.sum(xp.where(largest, 1 - wanted, 0.0), axis=1, keepdims=True)
        right = xp.astype(rivals == 0, z.dtype)
    return xp.sum((right if s is None else right * s) / z.shape[0])
