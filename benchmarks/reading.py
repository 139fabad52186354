"""What the readers add to the libraries under them, on a long CSV file and a folder of JPEGs.

python -m benchmarks.reading [ROUNDS]
"""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd
from PIL import Image

import xpmlp
from xpmlp.machine import default_threads

ROWS, PICTURES, MOST_RATIO = 1_000_000, 5_000, 1.3
PHOTO, SIZE = (500, 375), (64, 64)


def report(rounds: int, rows: int = ROWS, pictures: int = PICTURES) -> None:
    print(f"\n{'Reading, s':40}{'xpmlp':>9}{'alone':>9}{'ratio':>9}")
    with TemporaryDirectory() as scratch:
        table, folder = Path(scratch, "table.csv"), Path(scratch, "photos")
        _write_table(table, rows)
        _write_photos(folder, pictures)
        readers = lambda: xpmlp.read_table(table), lambda: _pandas(table)
        pd.testing.assert_frame_equal(*(read() for read in readers))
        _compare(f"{rows:,} rows, pandas", *readers, rounds)
        readers = lambda: xpmlp.read_pictures(folder, size=SIZE).x, lambda: _pillow(folder)
        np.testing.assert_array_equal(*(read() for read in readers))
        _compare(f"{pictures:,} JPEGs, Pillow", *readers, rounds)


def _compare(label: str, ours: Callable, theirs: Callable, rounds: int) -> None:
    times = [(_seconds(ours), _seconds(theirs)) for _ in range(rounds)]
    own, alone = map(min, zip(*times, strict=True))
    verdict = f"{'met' if own <= MOST_RATIO * alone else 'MISSED':8}at most {MOST_RATIO}x"
    print(f"{label:40}{own:9.3f}{alone:9.3f}{own / alone:8.2f}x  {verdict}", flush=True)


def _seconds(read: Callable) -> float:
    began = perf_counter()
    read()
    return perf_counter() - began


def _pandas(path: Path) -> pd.DataFrame:
    """Dates come afterwards, since `parse_dates` would keep it to one thread."""
    frame = pd.read_csv(path)
    return frame.assign(day=pd.to_datetime(frame["day"], format="ISO8601"))


def _pillow(folder: Path) -> np.ndarray:
    """With as many threads, and JPEG's own scaling."""
    paths, threads = sorted(folder.glob("*/*.jpg")), default_threads()
    x = np.empty((len(paths), SIZE[0] * SIZE[1] * 3), np.uint8)

    def fill(first: int) -> None:
        for i in range(first, len(paths), threads):
            with Image.open(paths[i]) as photo:
                photo.draft(None, SIZE)
                x[i] = np.asarray(photo.resize(SIZE, Image.Resampling.BILINEAR)).reshape(-1)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, range(threads)))
    return x


def _write_table(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    columns = {f"x{i}": rng.normal(size=rows).round(4) for i in range(8)}
    columns["x0"][rng.random(rows) < 0.05] = np.nan
    columns |= {"count": rng.poisson(30, rows), "price": rng.integers(10**4, 10**6, rows)}
    columns |= {"town": rng.choice([f"town {i}" for i in range(200)], rows)}
    columns |= {"day": np.datetime64("2020-01-01") + rng.integers(0, 1500, rows)}
    pd.DataFrame(columns | {"sold": rng.choice(["yes", "no"], rows)}).to_csv(path, index=False)


def _write_photos(folder: Path, n: int) -> None:
    """Fifty pictures with a photo's smoothness, each saved many times."""
    rng = np.random.default_rng(0)
    paths = [folder / f"class {i % 10}" / f"{i}.jpg" for i in range(n)]
    for i, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if i < 50:
            noise = Image.fromarray(rng.integers(0, 256, (45, 60, 3), np.uint8))
            noise.resize(PHOTO).save(path, quality=80)
        else:
            path.write_bytes(paths[i % 50].read_bytes())


if __name__ == "__main__":
    report(int(sys.argv[1]) if sys.argv[1:] else 5)
