"""What the readers add to the libraries under them, on CSV files of five shapes and on JPEGs.

python -m benchmarks.reading [ROUNDS]
"""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import numpy as np
import pandas as pd
from PIL import Image

import xpmlp
from xpmlp.machine import default_threads

ROWS, COLUMNS, PICTURES = 1_000_000, 5_000, 5_000
MOST_RATIO, MOST_AWKWARD_RATIO = 1.3, 2
PHOTO, SIZE = (500, 375), (64, 64)


def report(rounds: int, rows: int = ROWS, pictures: int = PICTURES) -> None:
    print(f"\n{'Reading, s':40}{'xpmlp':>9}{'alone':>9}{'ratio':>9}{'of CPU':>9}")
    rng, wide = np.random.default_rng(0), (max(rows // COLUMNS, 10), COLUMNS)
    awkward = {
        f"{COLUMNS:,} columns of numbers": lambda: pd.DataFrame(rng.normal(size=wide).round(4)),
        f"{COLUMNS:,} columns of text": lambda: pd.DataFrame(rng.choice(["AA", "AG", "GG"], wide)),
        f"{rows:,} rows of unique text": lambda: _customers(rows, rng),
        f"{rows:,} rows, mostly NA": lambda: _survey(rows, rng),
    }
    with TemporaryDirectory() as scratch:
        table, folder = Path(scratch, "table.csv"), Path(scratch, "photos")
        _write_table(table, rows)
        readers = lambda: xpmlp.read_table(table), lambda: _pandas(table)
        pd.testing.assert_frame_equal(*(read() for read in readers))
        _compare(f"{rows:,} rows, pandas", *readers, rounds, MOST_RATIO)
        for label, make in awkward.items():
            make().add_prefix("x").to_csv(table, index=False)
            readers = lambda: xpmlp.read_table(table), lambda: pd.read_csv(table)
            pd.testing.assert_frame_equal(*(read() for read in readers))
            _compare(f"{label}, pandas", *readers, rounds, MOST_AWKWARD_RATIO)
        _write_photos(folder, pictures)
        readers = lambda: xpmlp.read_pictures(folder, size=SIZE).x, lambda: _pillow(folder)
        np.testing.assert_array_equal(*(read() for read in readers))
        _compare(f"{pictures:,} JPEGs, Pillow", *readers, rounds, MOST_RATIO)


def _compare(label: str, ours: Callable, theirs: Callable, rounds: int, most: float) -> None:
    times = [(_seconds(ours), _seconds(theirs)) for _ in range(rounds)]
    (own, own_cpu), (alone, cpu) = np.min(times, axis=0)
    verdict = f"{'met' if own <= most * alone else 'MISSED':8}at most {most}x"
    ratios = f"{own / alone:8.2f}x{own_cpu / cpu:8.2f}x"
    print(f"{label:40}{own:9.3f}{alone:9.3f}{ratios}  {verdict}", flush=True)


def _seconds(read: Callable) -> tuple[float, float]:
    """On the clock, and of all the processors."""
    began, used = perf_counter(), process_time()
    read()
    return perf_counter() - began, process_time() - used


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


def _customers(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """A name has an accent, and a comma that puts it in quotes."""
    spellings = {
        "key": "k{:x}",
        "name": "Lee {}, Zoë",
        "mail": "u{}@example.org",
        "street": "Mill Lane {}",
    }
    draws = rng.integers(10**9, size=(len(spellings), rows)).tolist()
    columns = {
        name: list(map(spelling.format, numbers))
        for (name, spelling), numbers in zip(spellings.items(), draws, strict=True)
    }
    return pd.DataFrame(columns | {"spent": rng.exponential(50, rows).round(2)})


def _survey(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Nine answers in ten are missing, as R writes that."""
    answers = pd.DataFrame(rng.normal(size=(rows, 8)).round(4), dtype=object)
    return answers.mask(rng.random(answers.shape) < 0.9, "NA").reset_index()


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
