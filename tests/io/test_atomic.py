"""Saving over a file that is in use, protected or private loses nothing and shows nothing."""

import ctypes
import errno
import mmap
import os
import threading

import pytest

import xpmlp
from tests.helpers import classifier, on_posix, on_windows, regressor
from xpmlp import system
from xpmlp.io.atomic import check_writable

HOLDS = {
    "open": lambda file: open(os.dup(file.fileno()), "rb"),  # noqa: SIM115
    "mapped": lambda file: mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ),
}


@pytest.fixture
def path(tmp_path):
    """A saved model with three outputs."""
    classifier().save(tmp_path / "net")
    return tmp_path / "net"


@pytest.fixture(params=HOLDS)
def reader(request, path):
    with path.open("rb") as file:
        held = HOLDS[request.param](file)
    with held:
        yield held


def assert_refused_and_both_kept(path, monkeypatch):
    monkeypatch.setattr(system, "SECONDS_TO_LET_GO", 0.05)
    with pytest.raises(PermissionError, match="open in some program, or protected") as refusal:
        regressor(1).save(path)
    [draft] = path.parent.glob(".xpmlp-*.tmp")
    assert str(draft) in str(refusal.value)
    assert [xpmlp.load(file).sizes[-1] for file in (path, draft)] == [3, 1]


def test_a_loaded_model_does_not_hold_its_file(path):
    (loaded := xpmlp.load(path)).save(path)
    path.unlink()
    assert (loaded.sizes, list(path.parent.iterdir())) == ([5, 7, 3], [])


def test_a_reader_that_soon_finishes_does_not_stop_a_save(path, reader, monkeypatch):
    monkeypatch.setattr(system, "SECONDS_TO_LET_GO", 60)
    (closer := threading.Timer(0.2, reader.close)).start()
    regressor(1).save(path)
    closer.join()
    assert (xpmlp.load(path).sizes[-1], list(path.parent.iterdir())) == (1, [path])


@on_posix
def test_a_reader_that_stays_goes_on_with_the_old_file(path, reader):
    old = path.read_bytes()
    regressor(1).save(path)
    assert (reader.read(), xpmlp.load(path).sizes[-1]) == (old, 1)


@on_windows
def test_a_reader_that_stays_is_named_and_nothing_is_lost(path, reader, monkeypatch):
    assert_refused_and_both_kept(path, monkeypatch)


def test_a_file_that_may_not_be_replaced_loses_neither_model(path, monkeypatch):
    monkeypatch.setattr(os, "replace", refuse)
    assert_refused_and_both_kept(path, monkeypatch)


@on_windows
def test_a_private_file_stays_private(path):
    usual, private = system._access_list(path), ctypes.c_void_p()
    security, for_its_owner = ctypes.windll.advapi32, f"D:P(A;;FA;;;{owner_of(path)})"
    read = security.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert read(for_its_owner, 1, ctypes.byref(private), None)
    assert security.SetFileSecurityW(str(path), system.ACCESS_LIST, private)
    before = system._access_list(path)

    regressor(1).save(path)

    assert usual != before == system._access_list(path)


def owner_of(path):
    security, found, text = ctypes.windll.advapi32, ctypes.c_buffer(999), ctypes.c_wchar_p()
    assert security.GetFileSecurityW(str(path), 1, found, 999, (ctypes.c_uint32 * 1)())
    write = security.ConvertSecurityDescriptorToStringSecurityDescriptorW
    assert write(found, 1, 1, ctypes.byref(text), None)
    return text.value.removeprefix("O:")


def refuse(*_):
    raise PermissionError(errno.EACCES, "Permission denied")


def test_asking_whether_a_file_can_be_written_changes_nothing(path):
    before = path.read_bytes(), path.stat().st_mtime_ns
    check_writable(path)
    check_writable(path.with_name("other"))
    assert list(path.parent.iterdir()) == [path]
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before


@pytest.mark.parametrize("locked", ["folder", "file"])
def test_a_place_that_only_seems_writable_is_refused_before_any_work(path, locked, monkeypatch):
    def opened(name, *rest):
        return (refuse if (name == path) == (locked == "file") else usual)(name, *rest)

    usual = os.open
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", opened)
        with pytest.raises(PermissionError, match="net cannot be written: permission denied"):
            check_writable(path)
