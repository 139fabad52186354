"""Every option of every subcommand. Flags, config files and `--help` all follow this table."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

COMMANDS = {
    "train": "Train on a table or a folder of pictures, and save the model",
    "predict": "Write a model's predictions as CSV",
    "evaluate": "Score a model on rows or pictures whose answers are known",
    "info": "Show backends and devices, or what a model holds",
}
TRAIN, RUN, ALL = "train", "predict evaluate", "train predict evaluate"
TABLES, PICTURES = "tables", "pictures"


@dataclass(frozen=True)
class Option:
    name: str
    commands: str
    read: Callable[[str], Any]
    """Parses the option's text, or raises ValueError. `bool` makes the option a switch."""
    value: str
    """How `--help` shows its value."""
    help: str
    only_for: str | None = None
    many: bool = False

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")


def path(text: str) -> Path:
    if not text:
        raise ValueError("the name of a file")
    return Path(text).expanduser()


def whole(least: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,10}(\.0*)?", text.strip()) or float(text) < least:
            raise ValueError(f"a whole number of {least} or more")
        return int(float(text))

    return read


def seed(text: str) -> int:
    if (value := whole(0)(text)) >= 2**32:
        raise ValueError(f"a whole number below {2**32}")
    return value


def number(wanted: str, holds: Callable[[float], bool]) -> Callable[[str], float]:
    def read(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not holds(value):
            raise ValueError(wanted)
        return value

    return read


def choice(*names: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if (name := text.strip().lower()) not in names:
            raise ValueError(f"one of {', '.join(names)}")
        return name

    return read


def widths(text: str) -> tuple[int, ...]:
    try:
        return () if text.strip() == "0" else tuple(map(whole(1), text.split(",")))
    except ValueError:
        raise ValueError("widths such as 256,128, or 0 for none") from None


def size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9][0-9]*)(?: ?[xX,] ?([1-9][0-9]*))?", text.strip())):
        raise ValueError("a width and a height, such as 64x48")
    return int(match[1]), int(match[2] or match[1])


def batch(text: str) -> int | str:
    try:
        return "all" if text.strip().lower() == "all" else whole(1)(text)
    except ValueError as error:
        raise ValueError(f"{error}, or all") from None


def labelled(read: Callable[[str], float], *words: str) -> Callable[[str], Any]:
    """Reads one of `words`, or else `LABEL=VALUE` as a pair. With no words, the label may be None."""

    def read_pair(text: str) -> Any:
        if (word := text.strip().lower()) in words:
            return word
        label, sign, value = text.rpartition("=")
        if words and not sign:
            raise ValueError(f"{' or '.join(words)}, or a class and a number, such as yes=5")
        return label.strip() if sign else None, read(value)

    return read_pair


chance = number("a number between 0 and 1, such as 0.9", lambda x: 0 < x < 1)
share = number("a share from 0 up to but not 1, such as 0.2", lambda x: 0 <= x < 1)
positive = number("a number above 0, such as 0.001", lambda x: 0 < x < math.inf)
task, solver = choice("classification", "regression"), choice("adam", "adamw", "sgd", "rmsprop")

POSITIONAL = (
    Option("model", f"{RUN} info", path, "MODEL", "a file that train saved"),
    Option("data", ALL, path, "DATA", "a CSV, TSV, Parquet or xlsx file, or a folder of pictures"),
)
# fmt: off
FLAGS = (
    Option("output", TRAIN, path, "FILE", "the model; by default a new file named after DATA"),
    Option("output", "predict", path, "FILE", "a CSV or TSV file; by default standard output"),
    Option("plot", TRAIN, path, "FILE", "draw the loss of each epoch, as PNG, SVG or PDF"),
    Option("plot", "evaluate", path, "FILE", "draw the confusion matrix, or the errors"),
    Option("json", "evaluate", bool, "", "print the figures as JSON"),
    Option("holdout", TRAIN, share, "SHARE", "of the rows, kept aside for scoring; by default 0.2"),
    Option("hidden", TRAIN, widths, "WIDTHS", "of the hidden layers, as in 256,128"),
    Option("epochs", TRAIN, whole(1), "N", "passes over the rows"),
    Option("batch_size", TRAIN, batch, "N", "rows in a step, or all"),
    Option("learning_rate", TRAIN, positive, "RATE", "by default one that suits the data"),
    Option("dropout", TRAIN, share, "SHARE", "of the hidden units"),
    Option("seed", TRAIN, seed, "N", "for the weights and the held-out rows; by default 0"),
    Option("progress", TRAIN, bool, "", "show a bar; by default on a terminal"),
    Option("backend", ALL, str, "NAME", "auto, numpy, cupy or a card such as cupy:1"),
    Option("engine", ALL, choice("auto", "reference", "compiled"), "NAME", "auto, reference or compiled"),
    Option("threads", ALL, whole(1), "N", "the most that decode pictures or run the network"),

    Option("target", "train evaluate", str, "COLUMN", "a name, or a position: 0 is the first, -1 the last", TABLES),
    Option("task", TRAIN, task, "TASK", "classification or regression", TABLES),
    Option("ignore", TRAIN, str, "COLUMN", "leave it out; may be repeated", TABLES, many=True),
    Option("text", TRAIN, str, "COLUMN", "read it as categories; may be repeated", TABLES, many=True),
    Option("members", TRAIN, whole(1), "N", "networks of each design; by default up to 5", TABLES),
    Option("group", TRAIN, str, "COLUMN", "rows that share its value are held out together", TABLES),
    Option("validation", TRAIN, path, "FILE", "hold out its rows, and none of DATA's", TABLES),
    Option("class_weight", TRAIN, labelled(positive, "balanced"), "WEIGHT", "balanced, or as in yes=5; may be repeated", TABLES, many=True),
    Option("threshold", ALL, labelled(chance), "CHANCE", "the least probability to predict a class at, as in yes=0.2", TABLES),
    Option("interval", "predict", chance, "SHARE", "add a low and a high that hold this share of the answers", TABLES),
    Option("keep", "predict", str, "COLUMN", "copy it to the output; may be repeated", TABLES, many=True),
    Option("header", ALL, bool, "", "whether the first row holds names", TABLES),
    Option("delimiter", ALL, str, "CHARACTER", "or tab, or space", TABLES),
    Option("decimal", ALL, choice(".", ","), "MARK", "a point or a comma", TABLES),
    Option("day_first", ALL, bool, "", "whether 01/02/2024 is in February", TABLES),
    Option("encoding", ALL, str, "NAME", "such as utf-8 or cp1252", TABLES),
    Option("skip_rows", ALL, whole(0), "N", "lines above the table", TABLES),
    Option("sheet", ALL, str, "NAME", "of a workbook", TABLES),
    Option("missing", ALL, str, "VALUE", "in place of ?, NA and the like; may be repeated", TABLES, many=True),

    Option("labels", "train evaluate", path, "FILE", "JSON, for a flat folder", PICTURES),
    Option("size", TRAIN, size, "WxH", "that pictures are stretched to; by default 32x32", PICTURES),
    Option("grey", TRAIN, bool, "", "drop the colour", PICTURES),
    Option("solver", TRAIN, solver, "NAME", "adam (the default), adamw, sgd or rmsprop", PICTURES),
)
# fmt: on


def options_of(command: str, among: tuple[Option, ...] = POSITIONAL + FLAGS) -> list[Option]:
    return [option for option in among if command in option.commands.split()]
