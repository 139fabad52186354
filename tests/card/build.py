"""Compiling the software card, and listing the functions that it replaces."""

import fcntl
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from pathlib import Path

SOURCES = sorted(Path(__file__).with_name("src").iterdir())
FLAGS = ["-std=c++20", "-O3", "-march=native", "-fPIC", "-Wall", "-fwrapv"]
# PTX says where it fuses a multiply and an add. The other two let loops over lanes be vectorised.
FLAGS += ["-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
FLAGS += ["-fno-semantic-interposition"]


def built() -> Path:
    """The folder that has the card, beside this Python's packages."""
    cuda = Path(distribution("nvidia-cublas").locate_file("nvidia/cu13"))
    api = Path(distribution("cupy-cuda13x").locate_file("cupy_backends/cuda/api"))
    (runtime,) = api.glob("runtime.*.so")
    processor = subprocess.check_output(["g++", "-march=native", "-Q", "--help=target"])
    inputs = [processor, *(path.read_bytes() for path in [*SOURCES, Path(__file__), runtime])]
    folder = Path(sys.prefix, "card", hashlib.sha256(b"".join(inputs)).hexdigest()[:16])
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "redirects.json").exists():
            card = _compile(folder, cuda)
            libraries = runtime, cuda / "lib/libcublasLt.so.13", cuda / "lib/libcublas.so.13"
            redirects = {str(path): _shared_names(card, path) for path in libraries}
            (folder / "redirects.json").write_text(json.dumps(redirects))
    return folder


def _compile(folder: Path, cuda: Path) -> Path:
    def compiled(source):
        result = folder / f"{source.stem}.o"
        options = [*FLAGS, "-isystem", cuda / "include"]
        subprocess.run(["g++", *options, "-c", source, "-o", result], check=True)
        return result

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compiled, (path for path in SOURCES if path.suffix == ".cpp")))
    # With the driver's name, it is what CuPy gets when it asks for the driver.
    card, real = folder / "libcuda.so.1", cuda / "lib/libcublasLt.so.13"
    linking = f"-Wl,-soname,{card.name},-rpath,{real.parent},-Bsymbolic"
    subprocess.run(["g++", "-shared", linking, *objects, real, "-o", card], check=True)
    return card


def _shared_names(card: Path, library: Path) -> dict[str, int]:
    """Where in `library` each function lies that the card also has."""
    ours = {name for name in _functions(card, "--dynamic") if name.startswith("cu")}
    # CuPy links the runtime statically, so its functions are not among the dynamic symbols.
    theirs = _functions(library, *["--dynamic"] * library.name.startswith("lib"))
    return {name: offset for name, offset in theirs.items() if name in ours}


def _functions(library: Path, *options: str) -> dict[str, int]:
    lines = subprocess.check_output(["nm", "--defined-only", *options, library], text=True)
    symbols = (line.split() for line in lines.splitlines())
    return {name.partition("@")[0]: int(at, 16) for at, kind, name in symbols if kind in "tT"}
