"""Fit a picture with a multiresolution hash grid (Müller et al., 2022), as a layer of our own.

python examples/hash_grid.py
"""

import numpy as np

import xpmlp
from xpmlp.layers import Dense

LEVELS, SIZE, BATCH_SIZE = 16, 2**14, 4096


class HashGrid(xpmlp.Layer):
    """On each level's grid, a point blends the two learnt features of each of its cell's corners.

    forward    y = Σ over corners of weight * table[hash(corner)]
    backward   dtable[i] = Σ of weight * dy, over the corners whose hash is i
    """

    resolutions = np.floor(np.geomspace(16, 512, LEVELS))

    def init(self, n_inputs, rng):
        return {"table": rng.uniform(-1e-4, 1e-4, (LEVELS * SIZE, 2))}

    def forward(self, x, p, context, *, xp):
        scales = xp.asarray(self.resolutions, dtype=x.dtype, device=x.device)
        u, v = x[:, :1] * scales, x[:, 1:] * scales
        i, j = xp.astype(xp.floor(u), xp.int32), xp.astype(xp.floor(v), xp.int32)
        u, v = u - xp.floor(u), v - xp.floor(v)
        # These have shape (rows, corners, levels).
        hashes = [((i + a) ^ ((j + b) * 40503)) & (SIZE - 1) for a in (0, 1) for b in (0, 1)]
        ids = xp.stack(hashes, axis=1) + SIZE * xp.arange(LEVELS, dtype=xp.int32, device=x.device)
        weights = xp.stack([a * b for a in (1 - u, u) for b in (1 - v, v)], axis=1)
        features = xp.reshape(xp.take(p["table"], xp.reshape(ids, (-1,)), axis=0), (*ids.shape, 2))
        y = xp.reshape(xp.sum(weights[..., None] * features, axis=1), (x.shape[0], 2 * LEVELS))
        return y, (ids, weights, features, u, v, scales)

    def backward(self, dy, saved, p, *, xp):
        ids, weights, features, u, v, scales = saved
        dy = xp.reshape(dy, (dy.shape[0], 1, LEVELS, 2))
        dtable = xpmlp.segment_sum(weights[..., None] * dy, ids, LEVELS * SIZE, xp=xp)
        # A compiled fit drops the rest, since a first layer's dx is never read.
        d00, d01, d10, d11 = (xp.sum(dy * features, axis=3)[:, k, :] for k in range(4))
        slopes = (1 - v) * (d10 - d00) + v * (d11 - d01), (1 - u) * (d01 - d00) + u * (d11 - d10)
        return xp.stack([xp.sum(d * scales, axis=1) for d in slopes], axis=1), {"table": dtable}


def problem():
    """Each pixel's place, from 0 to 1, and its colour."""
    from sklearn.datasets import load_sample_image

    picture = load_sample_image("flower.jpg")[:384, 128:512] / np.float32(255)
    x = (np.argwhere(np.ones(picture.shape[:2])) + 0.5) / 384
    return x.astype("float32"), picture.reshape(-1, 3)


def network(**options):
    layers = [HashGrid(), Dense(64), "relu", Dense(64), "relu", Dense(3)]
    return xpmlp.MLP.from_layers(2, layers, seed=0, **options)


def main():
    """Return the fit's PSNR."""
    (x, y), net = problem(), network()
    optimizer = xpmlp.Adam(0.02, beta2=0.99, eps=1e-15)
    history = net.fit(
        x, y, optimizer=optimizer, epochs=20, batch_size=BATCH_SIZE, schedule="cosine"
    )
    score, seconds = -10 * np.log10(np.mean((net.predict(x) - y) ** 2)), sum(history.seconds)
    print(f"{score:.1f} dB in {seconds:.1f} s, on the {history.engine} engine")
    return score


if __name__ == "__main__":
    main()
