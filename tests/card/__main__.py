"""Run Python with its CuPy on the software card. Its child processes get the card too."""

import ctypes
import os
import platform
import sys
from pathlib import Path

from tests.card.build import built

CAPABILITIES = "75", "90"
USAGE = "usage: python -m tests.card [--sm 75 | --sm 90 | --has-gpu] ARGUMENTS FOR PYTHON"


def main(arguments: list[str]) -> None:
    if arguments == ["--has-gpu"]:
        sys.exit(not has_gpu())
    capability = "90"
    if arguments[:1] == ["--sm"] and arguments[1:]:
        _, capability, *arguments = arguments
    if capability not in CAPABILITIES or not arguments:
        sys.exit(USAGE)
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        sys.exit("The software card needs Linux on x86-64.")
    os.execve(sys.executable, [sys.executable, *arguments], os.environ | environment(capability))


def has_gpu() -> bool:
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def environment(capability: str) -> dict[str, str]:
    here = Path(__file__).parent
    path = [here / "site", here.parents[1], *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        "SOFTWARE_CARD": str(built()),
        "SOFTWARE_CARD_CAPABILITY": capability,
        "PYTHONPATH": os.pathsep.join(map(str, path)),
        # The card runs PTX, and not the machine code of a cubin or of CUB's reductions.
        "CUPY_COMPILE_WITH_PTX": "1",
        "CUPY_ACCELERATORS": "",
        "CUPY_CACHE_DIR": os.environ.get("CUPY_CACHE_DIR", str(Path(sys.prefix, "card", "ptx"))),
    }


if __name__ == "__main__":
    main(sys.argv[1:])
