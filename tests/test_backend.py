"""Choosing a backend, and moving arrays between backends."""

import pickle
import subprocess
import sys

import array_api_strict
import numpy as np
import pytest

from tests.helpers import assert_same_bits, classifier, problem
from xpmlp import MLP, Backend, BackendError, get_backend
from xpmlp.backend import NUMPY, _working_card, library_of, to_numpy

VALUES = np.arange(6.0).reshape(2, 3)


def raising(error):
    def call(*arguments, **options):
        raise error

    return call


@pytest.fixture
def cupy(gpu):
    """CuPy, with no card yet known to work, for tests to break."""
    _working_card.cache_clear()
    return sys.modules["cupy"]


@pytest.mark.parametrize("choice", ["auto", "numpy", np, NUMPY])
@pytest.mark.parametrize("like", [None, VALUES, [[1, 2]]], ids=["nothing", "array", "list"])
def test_host_data_computes_on_numpy(choice, like):
    assert get_backend(choice, like) is NUMPY


def test_auto_computes_where_the_array_is_and_a_name_overrides_that(backend):
    array = backend.asarray(VALUES)
    assert get_backend("auto", array) == backend
    assert get_backend("numpy", array) is NUMPY


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_host_tensors_of_other_libraries_compute_on_numpy(library):
    assert get_backend("auto", pytest.importorskip(library).ones(3)) is NUMPY


def test_a_module_computes_on_the_device_of_its_own_arrays():
    device = array_api_strict.Device("device1")
    assert get_backend(array_api_strict, array_api_strict.ones(3, device=device)).device == device
    assert get_backend(array_api_strict, VALUES).device == array_api_strict.ones(3).device


def test_a_module_without_64_bit_integers_is_refused():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(False), pytest.raises(BackendError, match="JAX_ENABLE_X64"):
        get_backend(jax.numpy)
    with jax.enable_x64(True):
        assert get_backend(jax.numpy).name == "jax.numpy"


def test_auto_obeys_the_environment_each_time_and_a_name_does_not(monkeypatch):
    array = array_api_strict.ones(3)
    monkeypatch.setenv("XPMLP_BACKEND", "numpy")
    assert get_backend("auto", array) is NUMPY
    assert get_backend(array_api_strict).name == "array_api_strict"
    for value in ("", "auto"):
        monkeypatch.setenv("XPMLP_BACKEND", value)
        assert get_backend("auto", array).name == "array_api_strict"


def test_a_wrong_name_in_the_environment_is_blamed_on_the_environment(monkeypatch):
    monkeypatch.setenv("XPMLP_BACKEND", "cuda")
    with pytest.raises(ValueError, match="XPMLP_BACKEND='cuda' is unknown"):
        classifier()


@pytest.mark.parametrize("choice", ["NumPy", "cupy:", "cupy:-1", "", None, 0, pickle])
def test_an_unknown_backend_lists_the_known_ones(choice):
    with pytest.raises(ValueError, match=r'backend=.* is unknown. Use "auto", "numpy", "cupy"'):
        get_backend(choice)


def test_missing_cupy_is_an_error_that_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(BackendError, match=r"CuPy cannot be imported.*pip install.*cuda13"):
        classifier(backend="cupy")
    monkeypatch.setenv("XPMLP_BACKEND", "cupy")
    with pytest.raises(BackendError, match="CuPy cannot be imported"):
        classifier()


def test_cupy_without_a_driver_fails_by_name_and_does_not_trouble_auto(cupy, monkeypatch):
    no_driver = raising(RuntimeError("cudaErrorInsufficientDriver"))
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", no_driver)

    for choice in ("cupy", "cupy:0", cupy):
        with pytest.raises(BackendError, match=r"cudaErrorInsufficientDriver.*nvidia-smi"):
            get_backend(choice)
    assert classifier(engine="reference").fit(*problem(), epochs=1).backend == "numpy"


@pytest.mark.parametrize("error", [ImportError("libcublas.so"), RuntimeError("libnvrtc.so")])
def test_cupy_without_its_libraries_fails_when_it_is_chosen(error, cupy, monkeypatch):
    monkeypatch.setattr(cupy, "ones", raising(error))
    with pytest.raises(BackendError, match=f"{error}.*pip install"):
        get_backend("cupy")


def test_a_card_that_does_not_exist_is_named(cupy):
    n = cupy.cuda.runtime.getDeviceCount()
    with pytest.raises(ValueError, match=f'backend="cupy:{n}" names no card: there are {n}'):
        get_backend(f"cupy:{n}")


def test_a_card_can_be_chosen_by_number(gpu):
    assert get_backend("cupy:0") == gpu
    assert gpu.on_gpu


def test_backends_on_cards_can_key_a_dictionary(cupy):
    assert len({Backend("cupy", np, cupy.cuda.Device(number)) for number in (0, 0, 1)}) == 2


def test_a_backend_can_be_pickled(backend):
    assert pickle.loads(pickle.dumps(backend)) == backend
    assert pickle.loads(pickle.dumps(NUMPY)) is NUMPY


def test_arrays_move_there_and_back_unchanged(backend):
    there = backend.asarray(VALUES)

    assert library_of(there) == backend
    assert_same_bits([NUMPY.asarray(there)], [VALUES])
    assert_same_bits([backend.asarray(there, "int32")], [VALUES.astype(np.int32)])


def test_an_array_that_is_already_in_place_is_not_copied(backend):
    there = backend.asarray(VALUES.copy())
    backend.asarray(there, "float64")[0, 0] = 9.0
    assert to_numpy(there)[0, 0] == 9.0


class OldDLPack:
    """An array of a library whose `__dlpack__` takes only a stream."""

    def __init__(self, array):
        self._array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self._array.__dlpack__(stream=stream)


@pytest.mark.parametrize("library", ["torch", "jax.numpy", "array_api_strict"])
def test_host_arrays_are_shared_even_if_dlpack_cannot_be_asked_for_a_device(library, monkeypatch):
    array = pytest.importorskip(library).asarray(VALUES.astype(np.float32))
    shared, export = np.from_dlpack(array), type(array).__dlpack__
    monkeypatch.setattr(type(array), "__dlpack__", lambda x, stream=None: export(x, stream=stream))

    assert np.shares_memory(to_numpy(array), shared)
    net = MLP([3, 1], engine="reference")
    assert_same_bits([net.predict(array)], [net.predict(shared)])


def test_an_array_on_a_card_is_shared_even_if_dlpack_cannot_be_asked_for_a_device(gpu):
    there = gpu.asarray(VALUES)
    assert gpu.asarray(OldDLPack(there)).data.ptr == there.data.ptr


def test_importing_and_training_load_neither_scikit_learn_nor_cupy(tmp_path):
    for name in ("cupy", "sklearn"):  # They shadow the real ones, installed or not.
        (tmp_path / f"{name}.py").write_text(f"raise SystemExit('{name} was imported')")
    script = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import xpmlp;"
        "print(xpmlp.MLP([1, 1], engine='reference').fit([[1]], [1]).backend)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("numpy\n", "")
