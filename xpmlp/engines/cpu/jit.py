"""From a kernel's description to the address of its machine code."""

import functools
import hashlib
import os
import threading
from collections.abc import Iterable
from typing import Any, Protocol

import llvmlite.binding as llvm

from xpmlp.engines.cpu import cache
from xpmlp.engines.cpu.ir import Function
from xpmlp.engines.cpu.target import Target
from xpmlp.interrupts import interrupts_held

_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
_addresses: dict[tuple["Kernel", Target], int] = {}


class Kernel(Protocol):
    """A hashable description of a function. Equal descriptions write the same IR."""

    def write(self, target: Target) -> Function: ...


def addresses(kernels: Iterable[Kernel], target: Target) -> dict[Kernel, int]:
    """Code is loaded once and stays for the life of the process."""
    with _lock:
        kernels = list(dict.fromkeys(kernels))
        new = [kernel for kernel in kernels if (kernel, target) not in _addresses]
        sources = {kernel: kernel.write(target).source() for kernel in new}
        keys = {kernel: _key(source, target) for kernel, source in sources.items()}
        saved = {kernel: cache.load(key) for kernel, key in keys.items()}
        for kernel, code in saved.items():
            symbol = f"xpmlp_{keys[kernel]}"
            with interrupts_held():  # llvmlite's objects do not survive being left half made.
                if code is None:
                    code = machine_code(sources[kernel].replace("@kernel", f"@{symbol}"), target)
                    cache.save(keys[kernel], code)
                _addresses[kernel, target] = _link(code, symbol, target)
        if None in saved.values():
            cache.trim()
        return {kernel: _addresses[kernel, target] for kernel in kernels}


def machine_code(source: str, target: Target) -> bytes:
    machine = _machine(target)
    with llvm.parse_assembly(source) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        # The IR is already vector code. LLVM's full pipeline triples the time and gains nothing.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions(2)))
        return bytes(machine.emit_object(module))


def _key(source: str, target: Target) -> str:
    facts = source, target.triple, target.cpu, target.features, llvm.llvm_version_info
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:40]


def _link(code: bytes, symbol: str, target: Target) -> int:
    linker = _linker(target)
    if not linker.get_function_address(symbol):  # Two descriptions can come to the same code.
        linker.add_object_file(llvm.ObjectFileRef.from_data(code))
        linker.finalize_object()
    return int(linker.get_function_address(symbol))


@functools.cache
def _linker(target: Target) -> Any:
    # A linker owns its machine, so it is given one of its own.
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine.__wrapped__(target))


@functools.cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(target.cpu, target.features, opt=2, jit=True)
