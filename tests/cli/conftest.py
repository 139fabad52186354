"""The command, run in this process and in a folder of its own, and small things to run it on."""

import shlex
import warnings
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from xpmlp.cli import main

Ran = namedtuple("Ran", "status out err")
QUICK = "--epochs 30 --hidden 16 --batch-size 32 --learning-rate 0.02 --members 1"


def run_main(line):
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)  # The command prints them.
        warnings.filterwarnings("ignore", "xpmlp is using its slower")
        return main(shlex.split(line.replace("\\", "\\\\")))


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        ran = Ran(run_main(line), *capsys.readouterr())
        assert ran.status == status, ran.err
        return ran

    return run


@pytest.fixture
def refused(command, tmp_path):
    """The one line that a mistake gets. No file may have been made or changed."""

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def run(line, status=1):
        before, [error] = files(), command(line, status).err.splitlines()
        assert error.startswith("xpmlp: error: ")
        assert files() == before
        return error

    return run


@pytest.fixture(scope="session")
def quick():
    return QUICK


@pytest.fixture(scope="session")
def homes():
    """`zone` is text only because of "X1", and it alone decides `kind`."""
    rng = np.random.default_rng(1)  # With the command's own seed, it would hold out the smallest.
    area, zone = rng.uniform(30, 200, 300).round(1), rng.choice(["007", "7", "X1"], 300)
    sold = np.datetime64("2024-01-01") + rng.integers(0, 300, 300)
    kind = pd.Series(zone).map({"007": "flat", "7": "house", "X1": "=1+1"})
    price = 1000 * area + 50_000 * (zone == "7")
    return pd.DataFrame({"Area": area, "zone": zone, "sold": sold, "price": price, "kind": kind})


@pytest.fixture(scope="session")
def made(tmp_path_factory, homes):
    """A folder with homes.csv and photos/, and the models `price`, `kind` and `colour`."""
    pytest.importorskip("xpmlp.io.tables", exc_type=ImportError)
    folder, rng = tmp_path_factory.mktemp("made"), np.random.default_rng(0)
    homes.to_csv(folder / "homes.csv", index=False)
    for channel, name in enumerate(["red", "green"]):
        (folder / "photos" / name).mkdir(parents=True)
        for i in range(150):
            pixels = rng.integers(0, 128, (5 + i % 3, 7, 3), np.uint8)
            pixels[..., channel] += 127
            Image.fromarray(pixels).save(folder / "photos" / name / f"{name}{i}.png")
    lines = {
        "price": f"homes.csv --target price --ignore kind {QUICK}",
        "kind": f"homes.csv --target kind --ignore price {QUICK}",
        "colour": "photos --size 4x3 --hidden 16 --epochs 20",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert [run_main(f"train {line} -o {name}") for name, line in lines.items()] == [0] * 3
    return folder
