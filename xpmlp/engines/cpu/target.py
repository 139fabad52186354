"""The processor that code is generated for."""

import os
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from xpmlp.compiler.precision import itemsize


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    cores: int
    """The machine's count of cores, however few this process may use."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def lanes(self, dtype: str) -> int:
        return self.vector_bytes // itemsize(dtype)


@cache
def host_target() -> Target:
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if not triple.startswith("x86_64"):
        vectors = 16, 32  # NEON
    elif features.get("avx512vl"):
        vectors = 64, 32
    else:
        vectors = 32 if features.get("avx") else 16, 16
    return Target(
        triple, llvm.get_host_cpu_name(), features.flatten(), *vectors, os.cpu_count() or 1
    )
