"""Making a library run, on a processor with AVX-512, the code that it would on one with AVX2."""

import ctypes
import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path

VARIABLES = {
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
YNNPACK_FLAGS = "_ZZN3ynn24get_supported_arch_flagsEvE5flags"
YNNPACK_DETECT = "_ZN3ynn24get_supported_arch_flagsEv"
YNNPACK_UP_TO_AVX2 = 0x7F  # SSE2, SSSE3, SSE4.1, AVX, F16C, AVX2 and FMA3.


def has(feature: str) -> bool:
    import llvmlite.binding as llvm

    return llvm.get_host_cpu_features().get(feature, False)


def hold(library: str) -> None:
    """Call this before NumPy or the library has loaded."""
    os.environ.update(VARIABLES)
    if library == "xpmlp":
        _hold_xpmlp()
    if library == "jax" and has("avx512f"):
        _hold_ynnpack()


def _hold_xpmlp() -> None:
    from xpmlp.engines.cpu import target

    held = replace(
        target.host_target(), cpu="x86-64-v3", features="", vector_bytes=32, registers=16
    )
    target.host_target = lambda: held


def _hold_ynnpack() -> None:
    """XLA multiplies with YNNPACK, which has no switch, so this edits what it has detected.

    Telling XLA to do without YNNPACK would hold it too, but to code that no laptop would run.
    """
    import jax  # noqa: F401  # It must set the library up before that is loaded.
    import jaxlib

    path = Path(jaxlib.__file__).with_name("libjax_common.so")
    listing = subprocess.check_output(["nm", "--no-sort", path], text=True)
    library = ctypes.CDLL(path)
    # Neither symbol is exported, so they are found by their distance from one that is.
    offset, exported = re.search(r"^(\w+) T (Wrapped_PyInit\w+)$", listing, re.MULTILINE).groups()
    base = ctypes.cast(library[exported], ctypes.c_void_p).value - int(offset, 16)

    def address(symbol: str) -> int:
        line = listing.rindex("\n", 0, listing.index(f" {symbol}\n"))
        return base + int(listing[line : line + 17], 16)

    detected = ctypes.CFUNCTYPE(ctypes.c_uint64)(address(YNNPACK_DETECT))()
    ctypes.c_uint64.from_address(address(YNNPACK_FLAGS)).value = detected & YNNPACK_UP_TO_AVX2
