"""Pictures of any size and kind, as rows of `uint8` pixels."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from xpmlp.arrays import Array
from xpmlp.extras import extra
from xpmlp.io.atomic import FilePath
from xpmlp.io.folders import labelled_pictures, pictures_in, split_of
from xpmlp.machine import default_threads, memory_bytes
from xpmlp.pool import ThreadPool
from xpmlp.validation import count, flag

Size: TypeAlias = int | Sequence[int]

MOST_PIXELS = 1024 * 1024
"""The most pixels that a network sees. Pillow has a limit of its own on the files."""
FORMATS = "JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF"
"""Pillow would hand some others to outside programs."""
ORIENTATION = 0x0112
TURNS = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}
"""The number of Pillow's `Transpose` that undoes each EXIF orientation."""


@dataclass(frozen=True)
class Pictures:
    """What `read_pictures` found."""

    x: Array
    """A row of `uint8` for each picture, which reshapes to (height, width, channels)."""
    y: Array
    """Each picture's place in `classes`, or None if the pictures have no labels."""
    classes: list[Any]
    """The labels, sorted."""
    paths: list[Path]
    """The file of each row."""
    split: list[str] | None = None
    """"train", "validation" or "test" for each row, if the folder is divided so."""


def read_pictures(
    folder: FilePath,
    *,
    labels: FilePath | None = None,
    size: Size = 32,
    grey: bool = False,
    n_threads: int | None = None,
) -> Pictures:
    """The pictures in a folder, upright and stretched to one size, for `MLP(input_scale=1/255)`.

    Args:
        folder: It holds a folder for each class, or else just pictures. Other files are ignored.
            The classes' folders may be under `train/`, and `test/` or `val/`.
        labels: For a folder of just pictures, a JSON file such as
            `{"data": {"cat_0.jpg": {"label": 1}}}` or `{"cat_0.jpg": "cat"}`.
        size: (width, height), or one number for both.
        grey: One channel, instead of red, green and blue.
        n_threads: The most that decode at once.

    Raises:
        ValueError: A picture cannot be read. The message names it.
    """
    size = check_size(size)
    paths = pictures_in(Path(folder))
    found = labelled_pictures(Path(folder), paths, None if labels is None else Path(labels))
    paths, classes = list(found) or paths, sorted(set(found.values()))
    places = {label: i for i, label in enumerate(classes)}
    y = np.array([places[label] for label in found.values()]) if found else None
    x, split = decode(paths, size, flag("grey", grey), n_threads), split_of(Path(folder), paths)
    return Pictures(
        x,
        y,
        classes,
        paths,
        [split[path] for path in paths] if found and len(split) == len(paths) else None,
    )


def check_size(size: Size) -> tuple[int, int]:
    sides = list(size) if isinstance(size, list | tuple) else [size, size]
    if len(sides) != 2:
        raise ValueError(f"size={size!r} is not valid. Pass a width and a height.")
    width, height = (count("size", side) for side in sides)
    if width * height > MOST_PIXELS:
        raise ValueError(
            f"size={width}x{height} is past the limit of {MOST_PIXELS:,} pixels. Make it smaller."
        )
    return width, height


def row_length(size: tuple[int, int], grey: bool) -> int:
    return size[0] * size[1] * (1 if grey else 3)


def decode(
    paths: Sequence[Path], size: tuple[int, int], grey: bool, n_threads: int | None = None
) -> Array:
    """A row for each file. Pillow lets go of the interpreter while it decodes, so threads gain."""
    extra("PIL", "pictures")
    threads = default_threads() if n_threads is None else count("n_threads", n_threads)
    shape = len(paths), row_length(size, grey)
    if shape[0] * shape[1] > memory_bytes() / 2:
        raise MemoryError(
            f"{len(paths):,} pictures at size={size[0]}x{size[1]} need "
            f"{shape[0] * shape[1] / 2**30:,.1f} GiB, which is over half of the memory. "
            "Pass a smaller one."
        )
    x, dark = np.empty(shape, np.uint8), list[Path]()

    def fill(rows: range) -> None:
        for i in rows:
            x[i] = np.frombuffer(_pixels(paths[i], size, "L" if grey else "RGB", dark), np.uint8)

    # An error or Ctrl-C cancels the shares not begun.
    with warnings.catch_warnings(), ThreadPool(threads) as pool:
        warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImage")  # Of EXIF.
        list(pool.map(fill, (range(len(x))[i : i + 16] for i in range(0, len(x), 16))))
    if dark:
        more = f" and {len(dark) - 1:,} more" * (len(dark) > 1)
        warnings.warn(
            f"16-bit pictures that use only 12 bits come out nearly black: {min(dark)}{more}. "
            "Scale their values up, as by 16 for 12 bits.",
            stacklevel=3,
        )
    return x


def _pixels(path: Path, size: tuple[int, int], mode: str, dark: list[Path]) -> bytes:
    """Adds `path` to `dark` if it has 16 bits and leaves the top four unused."""
    from PIL import Image, UnidentifiedImageError

    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles a turned one.
        with path.open("rb") as file, Image.open(file, formats=FORMATS) as picture:
            # A JPEG can be decoded at a fraction of its size. It may yet be turned on its side.
            picture.draft(None, (max(size), max(size)))
            upright = _upright(picture)
            if upright.mode.startswith("I") and 0 < np.asarray(upright).max() < 2**12:
                dark.append(path)
            plain = _opaque(_in_8_bits(upright))
            plain = plain if plain.mode == mode else plain.convert(mode)
            return bytes(plain.resize(size, Image.Resampling.BILINEAR).tobytes())
    except Image.DecompressionBombError as error:
        fault = f"{str(error).partition(', could')[0]}. Shrink it"
    except UnidentifiedImageError:
        fault = f"it is damaged, or is none of {', '.join(FORMATS)}. Convert it, or take it out"
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        fault = f"{getattr(error, 'strerror', None) or error}. Replace it, or take it out"
    raise ValueError(f"{path} cannot be read: {fault}.")


def _upright(picture: Any) -> Any:
    """Turned as a viewer shows it. `ImageOps.exif_transpose` would fail to rewrite odd tags."""
    picture.load()
    with suppress(Exception):  # Pillow raises errors of many kinds for tags that it cannot read.
        if (orientation := picture.getexif().get(ORIENTATION)) in TURNS:
            return picture.transpose(TURNS[orientation])
    return picture


def _in_8_bits(picture: Any) -> Any:
    """Pillow's own conversion would clip these at 255, leaving them white or black."""
    from PIL import Image

    if not picture.mode.startswith(("I", "F")):
        return picture
    white = 1 if picture.mode == "F" else 65535
    values = np.asarray(picture, np.float32)
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values are not all between 0 and {white}")
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def _opaque(picture: Any) -> Any:
    """A picture on white, as a viewer shows it. The colours under clear pixels are arbitrary."""
    from PIL import Image

    if not picture.has_transparency_data:
        return picture
    white = Image.new("RGBA", picture.size, "white")
    return Image.alpha_composite(white, picture.convert("RGBA"))
