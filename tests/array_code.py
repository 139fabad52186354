"""Array code that works within each row, for every engine and for ONNX."""

import numpy as np

X = np.random.default_rng(0).normal(size=(21, 24))
TABLE = np.random.default_rng(1).normal(size=(256, 2)).astype("float32")


def flat(xp, *arrays):
    return xp.concat([xp.reshape(x, (x.shape[0], -1)) for x in arrays], axis=1)


def mixture(xp, x):
    logits, means, y = x[:, :5], xp.reshape(x[:, 5:20], (-1, 5, 3)), x[:, -3:]
    miss = y[:, None, :] - means
    scores = logits - xp.sum(miss**2, axis=2)
    best = xp.take_along_axis(means, xp.argmax(scores, axis=1)[:, None, None], axis=1)
    return flat(xp, scores, miss * xp.exp(scores)[:, :, None], best, xp.max(means, axis=1))


def hash_grid(xp, x):
    corners = xp.asarray([[0, 0], [0, 1], [1, 0], [1, 1]])
    places = abs(x[:, None, :2]) * xp.asarray([2, 5, 11], dtype=x.dtype)[:, None]
    cells = xp.astype(xp.floor(places), xp.int64)[:, :, None, :] + corners
    ids = (cells[..., 0] ^ cells[..., 1] * 2654435761) % 64 + 64 * xp.arange(3)[:, None]
    near = 1 - abs(places[:, :, None, :] - xp.astype(cells, x.dtype))
    rows = xp.reshape(xp.take(xp.asarray(TABLE), xp.reshape(ids, (-1,)), axis=0), (-1, 3, 4, 2))
    return flat(xp, xp.sum(rows * (near[..., 0] * near[..., 1])[..., None], axis=2))


def long_rows(xp, x):
    outer = x[:, :, None] * x[:, None, :7]
    turned = xp.permute_dims(outer, (0, 2, 1))
    return flat(
        xp, turned, flat(xp, outer)[:, 3:160], xp.min(outer, axis=1), xp.sum(turned, axis=2)
    )


def gathers(xp, x):
    ids = xp.astype(abs(x[:, :5]) * 5, xp.int32) - 3
    rows = (
        xp.asarray(X, dtype=x.dtype)[ids[:, 0]],
        xp.take(xp.asarray(X, dtype=x.dtype), ids, axis=0),
    )
    return flat(
        xp, xp.take_along_axis(x, ids, axis=1), x[:, [3, 3, -1]], xp.asarray(X[0])[ids], *rows
    )


BY_ROWS = {
    "slices": lambda xp, x: flat(xp, x[:, 3], x[:, 5:] * x[:, :-5], x[:, ::-1], x[:, 1::7]),
    "a column": lambda xp, x: x[:, -1:] * x[:, 0][:, None],
    "stacks": lambda xp, x: flat(
        xp,
        xp.stack([x[:, 0], x[:, 9]], axis=1),
        xp.stack([x, x > 0], axis=2),
        xp.concat([xp.reshape(x, (-1, 8, 3)), x[:, :8, None]], axis=2),
        xp.repeat(x[:, :5] > 0, 3, axis=1),
    ),
    "statistics": lambda xp, x: flat(
        xp,
        xp.var(x, axis=1),
        xp.std(x, axis=1, correction=1),
        xp.linalg.vector_norm(x, axis=1),
        xp.argmin(x, axis=1),
        xp.sum(x > 0, axis=1),
        xp.any(x > 2, axis=1),
    ),
    "top k": lambda xp, x: xp.where(x >= xp.sort(x, axis=1)[:, -4, None], x, 0.0),
    "a mixture": mixture,
    "hash grid": hash_grid,
    "long rows": long_rows,
    "gathers": gathers,
}
