"""The CPU engine compiles for aarch64, and its code runs under qemu-user."""

import os
import shutil
import sys
from collections import defaultdict, deque
from functools import partial

import pytest

pytest.importorskip("llvmlite")

from tests.arm.emulator import GCC, NM, QEMU, Emulator
from tests.arm.targets import LINUX, as_seen_on
from tests.engines.conftest import eager_threads, guarded  # noqa: F401
from xpmlp.engines.cpu import build, jit, target, threads


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    if sys.platform != "linux" or not all(map(shutil.which, (QEMU, GCC, NM))):
        refuse = pytest.fail if os.environ.get("XPMLP_REQUIRE_ARM_TOOLS") else pytest.skip
        refuse(f"needs {QEMU} and {GCC}, on Linux")
    emulator, lead = Emulator(tmp_path_factory.mktemp("arm")), threads.Team._lead

    def checked_lead(team, steps):
        lead(team, steps)
        if emulator.errors:
            raise emulator.errors.pop()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "_link", emulator.link)
        patch.setattr(jit, "_addresses", {})
        patch.setattr(threads.Team, "_lead", checked_lead)
        # Helpers end with the guest, so each call needs mailboxes that know of none.
        patch.setattr(threads, "_idle_crews", defaultdict(partial(deque, maxlen=0)))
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
