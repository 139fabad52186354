"""From a kernel's description to the address of its machine code."""

import functools
import hashlib
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import llvmlite.binding as llvm

from xpmlp.engines import EngineError, disk_cache
from xpmlp.engines.cpu.ir import Function
from xpmlp.engines.cpu.target import Target
from xpmlp.forks import forks_held
from xpmlp.interrupts import signals_held
from xpmlp.system import library_functions

_lock = threading.Lock()
_addresses: dict[tuple["Kernel", Target], int] = {}


class Kernel(Protocol):
    """A hashable description of a function. Equal descriptions write the same IR."""

    def write(self, target: Target) -> Function: ...


def addresses(kernels: Iterable[Kernel], target: Target) -> dict[Kernel, int]:
    """Code is loaded once and stays for the life of the process."""
    kernels = list(dict.fromkeys(kernels))
    new = [kernel for kernel in kernels if (kernel, target) not in _addresses]
    sources = {kernel: kernel.write(target).source() for kernel in new}
    keys = {kernel: _key(source, target) for kernel, source in sources.items()}
    saved = {kernel: disk_cache.load(key) for kernel, key in keys.items()}

    def link(kernel: Kernel, code: bytes) -> None:
        _addresses[kernel, target] = _link(code, f"xpmlp_{keys[kernel]}", target)

    if found := {kernel: code for kernel, code in saved.items() if code is not None}:
        with _llvm_alone():
            for kernel, code in found.items():
                link(kernel, code)
    for kernel in (kernel for kernel in new if kernel not in found):
        with _llvm_alone():  # For each in turn, so that Ctrl-C does not wait for them all.
            if (kernel, target) not in _addresses:  # Another thread may have got there first.
                source = sources[kernel].replace("@kernel", f"@xpmlp_{keys[kernel]}")
                disk_cache.save(keys[kernel], code := machine_code(source, target))
                link(kernel, code)
    if len(found) < len(new):
        disk_cache.trim()
    return {kernel: _addresses[kernel, target] for kernel in kernels}


def check_code_can_run() -> None:
    """Where memory may not be made executable, LLVM says nothing, and the first call crashes."""
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise EngineError(
            "this process may not make memory executable, which the CPU engine needs "
            "(see systemd's MemoryDenyWriteExecute, or SELinux's execmem)"
        ) from error


@contextmanager
def _llvm_alone() -> Iterator[None]:
    """llvmlite's objects do not survive being left half made, and a signal handler may compile."""
    with signals_held(), forks_held(), _lock:
        check_code_can_run()  # A process can give up the right at any time.
        yield


def machine_code(source: str, target: Target) -> bytes:
    machine = _machine(target)
    with llvm.parse_assembly(source) as module:
        # On Windows this triple asks for ELF objects, which llvmlite's linker needs.
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # The IR is already vector code. LLVM's full pipeline triples the time and gains nothing.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions(2)))
        return bytes(machine.emit_object(module))


def assembly(source: str, target: Target) -> str:
    """The instructions that LLVM would choose, as text."""
    with _llvm_alone(), llvm.parse_assembly(source) as module:
        return str(_machine(target).emit_assembly(module))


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
    for name, address in library_functions().items():
        llvm.add_symbol(name, address)
    # A linker owns its machine, so it is given one of its own.
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine.__wrapped__(target))


@functools.cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(target.cpu, target.features, opt=2, jit=True)
