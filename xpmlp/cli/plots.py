"""The pictures that `--plot` draws."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from xpmlp import History
from xpmlp.cli.printing import rounded, visible
from xpmlp.cli.scores import MOST_CLASSES_PRINTED, Classification, Regression
from xpmlp.extras import extra
from xpmlp.io.atomic import write_atomically

MOST_POINTS = 5_000


def draw_history(history: History, path: Path) -> None:
    pyplot = _pyplot()
    _save(history.plot(), path, pyplot)


def draw_scores(scores: Classification | Regression, path: Path) -> None:
    pyplot = _pyplot()
    with pyplot.rc_context({"text.parse_math": False}):  # A label may hold dollar signs.
        figure, axes = pyplot.subplots(figsize=(6, 5.5), layout="constrained")
        if isinstance(scores, Classification):
            _confusion(scores, axes)
        else:
            _errors(scores, axes)
        _save(figure, path, pyplot)


def _confusion(scores: Classification, axes: Any) -> None:
    counts, record = scores.confusion, scores.record()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.figure.colorbar(image, label="share of the true class", shrink=0.7)
    title = f"Accuracy {record['accuracy']:.1%} (baseline {record['baseline']['accuracy']:.1%})"
    axes.set(xlabel="predicted", ylabel="true", title=title)
    if len(counts) > MOST_CLASSES_PRINTED:
        return
    side = max(5.5, 2 + 0.4 * len(counts))
    axes.figure.set_size_inches(side + 1, side)
    names = [visible(str(label))[:24] for label in scores.labels]
    slant = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 40 else {}
    axes.set_xticks(range(len(names)), names, **slant)
    axes.set_yticks(range(len(names)), names)
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, f"{counts[row, column]:,}", ha="center", va="center", color=colour)


def _errors(scores: Regression, axes: Any) -> None:
    record, step = scores.record(), -(-len(scores.truth) // MOST_POINTS)
    axes.scatter(scores.truth[::step], scores.predicted[::step], s=8, alpha=0.4, linewidths=0)
    middle = record["baseline"]["value"]
    axes.axline((middle, middle), slope=1, color="black", linewidth=0.8, label="no error")
    r2 = "" if record["r2"] is None else f", R² {record['r2']:.3f}"
    axes.set(xlabel="true", ylabel="predicted", title=f"RMSE {rounded(record['rmse'])}{r2}")
    axes.legend(loc="upper left")


def _pyplot() -> Any:
    extra("matplotlib", "cli").use("agg")  # No window, and no need of a display.
    return extra("matplotlib.pyplot", "cli")


def _save(figure: Any, path: Path, pyplot: Any) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower(), dpi=120)
    pyplot.close(figure)
    write_atomically(path, content.getvalue())
