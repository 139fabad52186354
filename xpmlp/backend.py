"""Choosing where arrays live, and moving them there."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

from xpmlp.arrays import Array, Namespace

DLPACK_CPU, DLPACK_CUDA = 1, 2
UPLOAD_BYTES = 2**22
"""The most of an array that is copied on the host at a time, on its way to a GPU."""
INSTALL_CUPY = (
    'In xpmlp\'s source folder, run `pip install ".[cuda13]"` (or `".[cuda12]"` for a CUDA 12 '
    'driver), or pass backend="numpy".'
)


class BackendError(RuntimeError):
    """A backend that was asked for cannot be used."""


@dataclass(frozen=True)
class Backend:
    """An array library, `xp`, and one of its devices."""

    name: str
    xp: Namespace
    device: Any = field(default=None, hash=False)  # CuPy's devices cannot be hashed.

    @property
    def on_gpu(self) -> bool:
        return self.name.startswith("cupy")

    @property
    def _is_on_cuda(self) -> bool:
        return str(self.device).startswith("cuda")  # As PyTorch and JAX print it.

    def active(self) -> AbstractContextManager[Any]:
        """The context to compute in: CuPy works on its current card, wherever the arrays are."""
        return _on_card(self.xp.cuda, self.device.id) if self.on_gpu else nullcontext()

    def asarray(self, array: Array, dtype: str | None = None) -> Array:
        """`array` on this backend. It is copied only if it must be, and to a GPU in C order."""
        xp = self.xp
        if xp is np:
            return np.asarray(array if type(array) is np.ndarray else to_numpy(array), dtype)
        with self.active():
            if library_of(array).xp is xp:
                array = compat.to_device(array, self.device)
            elif _card_of(array) is not None and (self.on_gpu or self._is_on_cuda):
                # The two libraries order their current streams, so nobody waits.
                array = xp.asarray(xp.from_dlpack(_detached(array)), device=self.device)
            elif self.on_gpu:
                return _upload(xp, to_numpy(array), dtype)
            else:
                array = xp.asarray(to_numpy(array), device=self.device, copy=True)
            return array if dtype is None else xp.astype(array, getattr(xp, dtype), copy=False)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A module cannot be pickled, but its name can."""
        return "NUMPY" if self is NUMPY else (_restore, (self.name, self.xp.__name__, self.device))


NUMPY = Backend("numpy", np)
BackendChoice: TypeAlias = str | ModuleType | Backend


def get_backend(backend: BackendChoice = "auto", like: Array = None) -> Backend:
    """Resolve `"auto"`, `"numpy"`, `"cupy"`, `"cupy:1"` or an Array API module.

    `"auto"` obeys `XPMLP_BACKEND` if that is set, and otherwise computes where the array `like`
    is. A backend asked for by name never falls back: it raises `BackendError`.

    >>> get_backend("numpy").name
    'numpy'
    """
    if isinstance(backend, Backend):
        return backend
    if isinstance(backend, ModuleType) and hasattr(backend, "asarray"):
        chosen = _from_module(backend)
        return library_of(like) if library_of(like).xp is chosen.xp else chosen
    source = "backend"
    if backend == "auto":
        source, backend = "XPMLP_BACKEND", os.environ.get("XPMLP_BACKEND") or "auto"
    if backend == "auto":
        return _beside(like)
    if backend == "numpy":
        return NUMPY
    if isinstance(backend, str) and (match := re.fullmatch(r"cupy(?::(\d+))?", backend)):
        return _cupy(int(match[1]) if match[1] else _card_of(like))
    raise ValueError(
        f"{source}={backend!r} is unknown. "
        'Use "auto", "numpy", "cupy", a card such as "cupy:1", or an Array API module.'
    )


def library_of(array: Array) -> Backend:
    """The library and device that `array` belongs to. Lists and data frames count as NumPy's."""
    if (
        array is None
        or isinstance(array, (np.ndarray, np.generic))
        or not compat.is_array_api_obj(array)
    ):
        return NUMPY
    xp, device = compat.array_namespace(array), compat.device(array)
    if compat.is_cupy_array(array):
        return Backend(f"cupy:{device.id}", xp, device)
    return Backend(xp.__name__.removeprefix("array_api_compat."), xp, device)


def to_numpy(array: Array) -> Array:
    """`array` as a NumPy array, which shares its memory if that is on the host."""
    if library_of(array) is NUMPY:
        return np.asarray(array)
    if compat.is_cupy_array(array):
        return array.get()
    if re.search("bfloat16|float8", str(array.dtype)):  # NumPy has neither; float32 holds both.
        xp = compat.array_namespace(array)
        array = xp.astype(array, xp.float32)
    if compat.is_torch_array(array):  # Older versions' DLPack cannot be asked for a device.
        return array.numpy(force=True)
    return np.from_dlpack(array, device=None if _dlpack_device(array)[0] == DLPACK_CPU else "cpu")


def _upload(xp: Namespace, array: Array, dtype: str | None) -> Array:
    """A host array on the current card, in C order, with no second copy of it on either side."""
    wanted = np.dtype(dtype or array.dtype).newbyteorder("=")
    with np.errstate(all="ignore"):  # A cast on the card would not warn either.
        if array.size * wanted.itemsize <= UPLOAD_BYTES:
            # CuPy stages this in pinned memory, which it keeps. In return, the host never waits.
            return xp.asarray(np.asarray(array, wanted, order="C"), copy=True)
        result, done = xp.empty(array.size, dtype=wanted), 0
        pieces: Any = np.nditer(
            array,
            ["external_loop", "buffered"],
            op_dtypes=wanted,
            order="C",
            casting="unsafe",
            buffersize=UPLOAD_BYTES // wanted.itemsize,
        )
        for piece in pieces:
            result[done : done + piece.size].set(piece)
            done += piece.size
    # The driver is done with pageable memory when `set` returns, but reads pinned memory later.
    runtime = xp.cuda.runtime
    if runtime.pointerGetAttributes(array.ctypes.data).type != runtime.memoryTypeUnregistered:
        xp.cuda.get_current_stream().synchronize()
    return result.reshape(array.shape)


@contextmanager
def _on_card(cuda: Any, card: int) -> Iterator[None]:
    with cuda.Device(card):
        try:
            yield
        except cuda.memory.OutOfMemoryError as error:
            free, total = (size / 2**30 for size in cuda.runtime.memGetInfo())
            raise MemoryError(
                f"GPU {card} has {free:.1f} of its {total:.1f} GiB free. {error} Use a smaller "
                'batch_size, narrower layers, a smaller dtype for the data, or backend="numpy".'
            ) from error


def _restore(name: str, module: str, device: Any) -> Backend:
    return Backend(name, import_module(module), device)


def _beside(array: Array) -> Backend:
    """The backend that can use `array` where it is."""
    if (library := library_of(array)) is NUMPY or not library.name.startswith(("torch", "jax")):
        return library
    card = _card_of(array)
    return NUMPY if card is None else _cupy(card)


def _from_module(module: ModuleType) -> Backend:
    if module.__name__.removeprefix("array_api_compat.") == "cupy":
        return _cupy(None)
    zero = module.asarray(0)
    backend = library_of(zero)
    if backend.xp.iinfo(zero.dtype).bits < 64:
        raise BackendError(
            f"backend={module.__name__} has no 64-bit integers, which the order of the rows needs. "
            'For JAX, set JAX_ENABLE_X64=1, or pass its arrays to backend="auto".'
        )
    return backend


def _cupy(card: int | None) -> Backend:
    try:
        import cupy
    except ImportError as error:
        raise BackendError(f"CuPy cannot be imported ({error}). {INSTALL_CUPY}") from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        if card is not None and card >= count:
            raise ValueError(f'backend="cupy:{card}" names no card: there are {count}, from 0 up.')
        return _working_card(cupy.cuda.Device(card).id)
    except (RuntimeError, ImportError, OSError) as error:
        raise BackendError(
            f"CuPy is installed but finds no usable GPU ({error}). Check that `nvidia-smi` lists "
            f"one and that CuPy's build matches its driver. {INSTALL_CUPY}"
        ) from error


@cache
def _working_card(card: int) -> Backend:
    """CuPy loads its compiler and cuBLAS at first use, so only using them shows they are there."""
    import cupy

    with cupy.cuda.Device(card):
        ones = cupy.ones((2, 2), dtype="float32")
        return library_of(ones @ ones + ones)


def _card_of(array: Array) -> int | None:
    kind, index = _dlpack_device(array)
    return int(index) if kind == DLPACK_CUDA else None


def _dlpack_device(array: Array) -> tuple[int, int]:
    return array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else (DLPACK_CPU, 0)


def _detached(array: Array) -> Array:
    """PyTorch will not share a tensor that autograd is recording."""
    return array.detach() if compat.is_torch_array(array) else array
