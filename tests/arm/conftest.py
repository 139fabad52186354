"""The CPU engine compiles for aarch64, and its code runs under qemu-user."""

import os
import shutil
import sys

import pytest

pytest.importorskip("llvmlite")

from tests.arm.emulator import GCC, NM, QEMU, Emulator
from tests.arm.targets import LINUX, as_seen_on
from tests.engines.conftest import eager_threads, guarded  # noqa: F401
from xpmlp.engines.cpu import build, jit, target, threads
from xpmlp.engines.cpu.driver import Control


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    if sys.platform != "linux" or not all(map(shutil.which, (QEMU, GCC, NM))):
        refuse = pytest.fail if os.environ.get("XPMLP_REQUIRE_ARM_TOOLS") else pytest.skip
        refuse(f"needs {QEMU} and {GCC}, on Linux")
    emulator, lead = Emulator(tmp_path_factory.mktemp("arm")), threads.Team._lead

    def lead_alone(team, steps):
        lead(team, steps)
        if emulator.errors:
            raise emulator.errors.pop()

    def lead_with_helpers(team, steps):
        control, frames = team._space.control_address, team._space.frames[1:]
        calls = [(team._built.help, control, frame.ctypes.data) for frame in frames]
        with emulator.helped(calls, stop=control + 8 * Control.STOP):
            lead_alone(team, steps)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "_link", emulator.link)
        patch.setattr(jit, "_addresses", {})
        patch.setattr(threads.Team, "_lead", lead_alone)
        patch.setattr(threads.Team, "_lead_with_helpers", lead_with_helpers)
        yield emulator
    build.build.cache_clear()
    assert emulator.errors == []


@pytest.fixture(scope="module")
def cpu(emulator):
    """A Raspberry Pi 4's, which has only what every 64-bit ARM processor has."""
    chosen = as_seen_on(LINUX, "cortex-a72")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(target, "host_target", lambda: chosen)
        yield chosen
