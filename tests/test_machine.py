"""The CPUs and memory that the process may use, on made-up machines."""

import os

import pytest

from tests.helpers import on_posix
from xpmlp import machine

GIB = 2**30
pytestmark = on_posix


@pytest.fixture(autouse=True)
def confine(tmp_path, monkeypatch):
    """A machine of 64 CPUs, 8 of them ours, and 16 GiB. Call it to add control groups."""
    pages = {"SC_PHYS_PAGES": 16 * GIB // 4096, "SC_PAGE_SIZE": 4096}
    monkeypatch.setattr(os, "sysconf", pages.get, raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(8)), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(machine, "CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")

    def write(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    machine._limits.cache_clear()
    yield write
    machine._limits.cache_clear()


def test_threads_follow_the_cpus_that_the_process_may_use():
    assert machine.default_threads() == 8


def test_a_system_without_affinity_offers_all_its_cpus(monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    assert machine.default_threads() == 64


@pytest.mark.parametrize(
    ("value", "threads"),
    [("1", 1), (" 3 ", 3), ("4,2", 4), ("100", 8), ("0", 8), ("-2", 8), ("", 8), ("many", 8)],
)
def test_omp_num_threads_can_lower_the_count(value, threads, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert machine.default_threads() == threads


def version_1(quota):
    return {"cpu/cpu.cfs_quota_us": quota, "cpu/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("membership", "files", "threads"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "3200000 100000"}, 8),
        ("0::/job/step", {"job/cpu.max": "200000 100000", "job/step/cpu.max": "max 100000"}, 2),
        ("0::/job", {"other/cpu.max": "200000 100000"}, 8),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/abc", version_1(400000), 4),
        ("2:cpu,cpuacct:/", version_1(-1), 8),
    ],
)
def test_threads_follow_the_tightest_quota(membership, files, threads, confine):
    confine(membership, files)
    assert machine.default_threads() == threads


@pytest.mark.parametrize(
    ("membership", "files", "gib"),
    [
        ("0::/", {}, 16),
        ("0::/", {"memory.max": "max"}, 16),
        ("0::/", {"memory.max": 2 * GIB}, 2),
        ("0::/job/step", {"job/memory.max": 3 * GIB, "job/step/memory.max": 5 * GIB}, 3),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": GIB}, 1),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, 16),
    ],
)
def test_memory_is_the_machines_or_the_tightest_limit(membership, files, gib, confine):
    confine(membership, files)
    assert machine.memory_bytes() == gib * GIB


def test_a_group_whose_name_is_not_utf8_still_counts(tmp_path):
    (tmp_path / "membership").write_bytes(b"0::/caf\xe9\n")
    (tmp_path / "memory.max").write_text(f"{GIB}\n")
    assert machine.memory_bytes() == GIB
