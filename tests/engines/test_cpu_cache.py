"""The disk cache saves time, and can do no harm."""

import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.helpers import WINDOWS, assert_same_bits, classifier, on_posix, on_windows, problem
from xpmlp import system
from xpmlp.engines import disk_cache as cache
from xpmlp.engines.cpu import build, jit, target
from xpmlp.engines.cpu.ir import Function


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XPMLP_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


@pytest.fixture
def start_afresh(monkeypatch):
    """Predict as a new process would. Gives the result, and how many kernels were compiled."""
    machine_code, compiled = jit.machine_code, []
    monkeypatch.setattr(jit, "machine_code", lambda *a: compiled.append(a) or machine_code(*a))

    def predict():
        linker = jit._linker.__wrapped__(target.host_target())
        with monkeypatch.context() as patch:
            patch.setattr(jit, "_addresses", {})
            patch.setattr(jit, "_linker", lambda target: linker)
            compiled.clear()
            build.build.cache_clear()
            try:
                return classifier(engine="compiled").predict(problem()[0]), len(compiled)
            finally:
                build.build.cache_clear()

    return predict


def test_a_second_start_compiles_nothing(folder, start_afresh):
    (first, compiled), (second, recompiled) = start_afresh(), start_afresh()
    assert (compiled > 0, recompiled) == (True, 0)
    assert_same_bits([second], [first])
    assert WINDOWS or folder.stat().st_mode & 0o777 == 0o700


def _flip_a_bit(path):
    code = bytearray(path.read_bytes())
    code[len(code) // 2] ^= 1
    path.write_bytes(code)


def _link_to_it(path):
    path.symlink_to(path.rename(path.with_suffix(".moved")))


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "a bit flipped": _flip_a_bit,
    "a folder": lambda path: (path.unlink(), path.mkdir()),
}
if not WINDOWS:  # There, a signature vouches for a file, whatever led to it.
    DAMAGE |= {
        "writable by others": lambda path: path.chmod(0o666),
        "a link": _link_to_it,
        "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
    }


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_file_that_cannot_be_trusted_is_compiled_again(damage, folder, start_afresh):
    first, _ = start_afresh()
    DAMAGE[damage](min(folder.iterdir()))
    second, recompiled = start_afresh()
    assert recompiled == 1
    assert_same_bits([second], [first])


def test_a_kernel_under_the_name_of_another_is_not_loaded(folder):
    cache.save("one", b"code")
    assert cache.load("one") == b"code"
    (folder / f"one{cache.SUFFIX}").rename(folder / f"other{cache.SUFFIX}")
    assert cache.load("other") is None


@on_posix
def test_the_files_of_another_user_are_not_loaded(folder, monkeypatch):
    cache.save("key", b"code")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert cache.load("key") is None


@on_windows
def test_the_files_that_another_user_has_signed_are_not_loaded(folder, monkeypatch):
    import winreg

    cache.save("ours", b"code")
    with monkeypatch.context() as patch:
        patch.setattr(system, "REGISTRY_KEY", other := rf"Software\xpmlp-{secrets.token_hex(8)}")
        cache.save("theirs", b"code")
        seen_by_them = cache.load("ours"), cache.load("theirs")
    winreg.DeleteKey(winreg.HKEY_CURRENT_USER, other)

    assert seen_by_them == (None, b"code")
    assert (cache.load("ours"), cache.load("theirs")) == (b"code", None)


def test_writers_and_readers_of_one_kernel_see_it_whole_and_leave_no_scraps(folder):
    def save_and_load(_):
        cache.save("key", code)
        return cache.load("key")

    cache.save("key", code := bytes(range(256)) * 400)
    with ThreadPoolExecutor(4) as pool, (folder / f"key{cache.SUFFIX}").open("rb"):
        assert set(pool.map(save_and_load, range(40))) == {code}
    assert [path.name for path in folder.iterdir()] == [f"key{cache.SUFFIX}"]


def test_a_folder_that_refuses_new_files_is_asked_once(folder, monkeypatch):
    def refuse(path, *_):
        asked.append(path)
        assert len(asked) == 1
        raise PermissionError(path)

    asked = []
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        cache.save("key", b"code")
    assert (len(asked), cache.load("key")) == (1, None)


def test_a_folder_that_cannot_be_made_breaks_nothing(folder, start_afresh):
    folder.write_text("a file is in the way")
    (first, compiled), (second, recompiled) = start_afresh(), start_afresh()
    assert recompiled == compiled
    assert_same_bits([second], [first])


def test_a_user_with_no_home_still_compiles(start_afresh, monkeypatch):
    def no_home(name):
        raise RuntimeError("Could not determine home directory.")

    expected, _ = start_afresh()
    monkeypatch.delenv("XPMLP_CACHE_DIR")
    monkeypatch.setattr(cache.platformdirs, "user_cache_dir", no_home)
    result, compiled = start_afresh()
    assert compiled > 0
    assert_same_bits([result], [expected])


def test_a_full_disk_breaks_nothing_and_leaves_no_scraps(folder, start_afresh):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        result, _ = start_afresh()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(folder.iterdir()) == []
    assert_same_bits([result], [start_afresh()[0]])


def test_the_oldest_kernels_make_room_and_other_files_are_left(folder, start_afresh, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 100_000)
    cache.save("old", bytes(99_000))
    (folder / "notes.txt").write_bytes(bytes(200_000))
    for path in folder.iterdir():
        os.utime(path, (0, 0))

    start_afresh()

    assert cache.load("old") is None
    assert (folder / "notes.txt").exists()
    assert start_afresh()[1] == 0


def test_the_key_covers_the_source_the_processor_and_llvm(monkeypatch):
    host, source = target.host_target(), Function().source()
    keys = {jit._key(source, host), jit._key(source + "\n", host)}
    keys.add(jit._key(source, replace(host, features=host.features + ",-fma")))
    monkeypatch.setattr(jit.llvm, "llvm_version_info", (1, 0, 0))
    assert len({*keys, jit._key(source, host)}) == 4
