"""Finding the pictures in a folder, and their labels."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from xpmlp.io.json_file import read_json
from xpmlp.io.labels import merged

# HEIC is listed so that it is refused by name, rather than passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".ppm", ".pgm", ".pbm", ".avif", ".heic"),
)
SPLIT = re.compile(
    r"(?i)(?:[a-z0-9]+[-_ ])?(?:(?P<train>train(?:ing)?)|(?P<validation>val(?:id|idation)?|dev)"
    r"|(?P<test>test(?:ing)?|eval(?:uation)?|holdout))(?:[-_ ]?(?:set|data|images|[0-9]+))?"
)


def pictures_in(path: Path) -> list[Path]:
    """The pictures in a folder at any depth, in order of name. A file stands for itself."""
    if path.is_file():
        return [path]
    if not (found := list(_walk(path, frozenset()))):
        raise ValueError(f"{path} holds no pictures. Name a folder of JPEG or PNG files.")
    return found


def split_of(folder: Path, paths: list[Path]) -> dict[Path, str]:
    """The part that each picture is in, if `folder` holds `train/`, and `test/` or `val/`."""
    tops = {
        path: SPLIT.fullmatch("".join(path.parts[len(folder.parts) : -1][:1])) for path in paths
    }
    parts = {path: str(match.lastgroup) for path, match in tops.items() if match}
    return parts if {"train"} < set(parts.values()) else {}


def labelled_pictures(folder: Path, paths: list[Path], labels: Path | None) -> dict[Path, Any]:
    """The label of each picture: that in `labels`, or else the name of its folder, if any."""
    depth = len(folder.parts)
    places = {path: path.parts[depth:] or (path.name,) for path in paths}
    if labels is None:
        all_parts = all(SPLIT.fullmatch(x[0]) and len(x) > 2 for x in places.values())
        parted = paths if all_parts else list(split_of(folder, paths))
        level = _level_of_classes([places[path][:-1] for path in parted])
        below = {path: places[path][level:-1] for path in parted or paths}
        found = {path: _nfc(folders[0]) for path, folders in below.items() if folders}
    else:
        listed = _read_labels(labels)
        names = {path: _nfc("/".join(parts)) for path, parts in places.items()}
        found = {path: listed[name] for path, name in names.items() if name in listed}
        if not found:
            raise ValueError(
                f"{labels} lists {next(iter(listed))!r}, but neither that nor any other of its "
                f"pictures is in {folder}. Name the folder that holds them."
            )
        present = set(names.values())
        if absent := [name for name in listed if name not in present]:
            _warn(f"{labels} lists pictures that {folder} lacks", absent)
    if found and (unlabelled := [str(path) for path in places if path not in found]):
        _warn("Pictures with no label are left out", unlabelled)
    return dict(zip(found, merged(list(found.values())), strict=True))


def _level_of_classes(folders: list[tuple[str, ...]]) -> int:
    """How deep the classes lie in a split, as 2 in `train/images/cat`. It is 0 with no split."""
    n_parts, level = len({x[0] for x in folders}), int(bool(folders))
    while (
        any(x[level + 1 :] for x in folders) and len({x[: level + 1] for x in folders}) == n_parts
    ):
        level += 1
    return level


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Links are followed, but not in circles. Hidden files and macOS's leftovers are not ours."""
    if (real := folder.resolve()) in above:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith((".", "__MACOSX", "@eaDir")):
            continue
        if entry.is_dir():
            yield from _walk(folder / entry.name, above | {real})
        elif entry.name.lower().endswith(SUFFIXES):
            yield folder / entry.name


def _read_labels(path: Path) -> dict[str, Any]:
    content = read_json(path)
    entries = content.get("data", content) if isinstance(content, dict) else None
    example = 'Write it as {"data": {"cat_0.jpg": {"label": 1}}}.'
    if not entries or not isinstance(entries, dict):
        raise ValueError(f"{path} lists no pictures. {example}")
    labels = {}
    for name, entry in entries.items():
        label = _label(entry.get("label") if isinstance(entry, dict) else entry)
        if label is None:
            raise ValueError(f"{path} gives {name!r} no whole number or text as label. {example}")
        labels[_nfc(PureWindowsPath(name.strip()).as_posix())] = label
    mixed = len(set(map(type, labels.values()))) > 1
    return {name: str(label) for name, label in labels.items()} if mixed else labels


def _label(value: Any) -> int | str | None:
    if isinstance(value, bool | str):
        text = _nfc(str(value).strip())
        return int(text) if re.fullmatch("0|-?[1-9][0-9]{0,17}", text) else text or None
    return int(value) if isinstance(value, int | float) and value % 1 == 0 else None


def _nfc(name: str) -> str:
    """macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name)


def _warn(what: str, names: list[str]) -> None:
    more = f" and {len(names) - 1:,} more" * (len(names) > 1)
    warnings.warn(f"{what}: {names[0]}{more}.", stacklevel=4)
