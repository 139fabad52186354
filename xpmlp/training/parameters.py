"""A model's parameters as users hold them: in lists and a dict that they may edit."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from xpmlp.arrays import Array
from xpmlp.backend import NUMPY, Backend
from xpmlp.data import checks
from xpmlp.maths.layout import Layout


class Parameters(MutableMapping[str, Array]):
    """Every array of a network by name. `weights`, `biases` and `others` are where they lie."""

    def __init__(
        self, layout: Layout, weights: list[Array], biases: list[Array], others: dict[str, Array]
    ) -> None:
        self.layout, self.weights, self.biases, self.others = layout, weights, biases, others

    def __getitem__(self, name: str) -> Array:
        holder, key = self._place_of(name)
        return holder[key]

    def __setitem__(self, name: str, array: Array) -> None:
        holder, key = self._place_of(name)
        holder[key] = array

    def __delitem__(self, name: str) -> None:
        raise TypeError(f"{name} cannot be taken out of its network. Assign zeros, or freeze it.")

    def __iter__(self) -> Iterator[str]:
        others = filter(self.others.__contains__, self.layout.others)
        return iter([*self.layout.weights, *self.layout.biases, *others])

    def __len__(self) -> int:
        return len([*iter(self)])

    def __or__(self, other: Mapping[str, Array]) -> dict[str, Array]:
        return {**self, **other}

    def __repr__(self) -> str:
        return repr(dict(self))

    def unchecked(self) -> tuple[Any, ...]:
        """Whatever the user has left here, in the order of the network's parameters."""
        if not self.others:
            return (*self.weights, *self.biases)
        return (*self.weights, *self.biases, *map(self.others.get, self.layout.others))

    def checked(
        self, dtype: str, backend: Backend, labels: tuple[str, ...], *, finite: bool = True
    ) -> dict[str, Array]:
        """The arrays by name, on `backend`. `labels` are the user's names for the three holders."""
        layout = self.layout
        lists = (self.weights, len(layout.weights)), (self.biases, len(layout.biases))
        for label, (given, wanted) in zip(labels, lists, strict=False):
            if len(given) != wanted:
                raise ValueError(f"{label} has {len(given)} arrays. Give it {wanted}, one a layer.")
        if self.others.keys() != set(names := [*layout.others]):
            raise ValueError(f"{labels[2]} has the names {[*self.others]}. Give it {names}.")
        arrays, card = {}, None if backend is NUMPY or not backend.on_gpu else backend.device.id
        for p, array in zip(layout.parameters, self.unchecked(), strict=True):
            is_ready = backend is NUMPY and type(array) is np.ndarray and array.shape == p.shape
            if card is not None and type(array) is backend.xp.ndarray:
                is_ready = array.data.device_id == card and array.shape == p.shape
            if not (is_ready and array.dtype == dtype):
                array = checks.shaped(self._label(p.name, labels), array, p.shape, backend)
                with np.errstate(over="ignore"):
                    array = backend.asarray(array, dtype)
            arrays[p.name] = array
        if finite and (name := checks.first_nonfinite(arrays, backend)):
            bad = checks.numeric(label := self._label(name, labels), self[name], backend)
            checks.check_finite(label, bad, dtype, backend)
        return arrays

    def _place_of(self, name: str) -> tuple[Any, Any]:
        for arrays, names in (self.weights, self.layout.weights), (self.biases, self.layout.biases):
            if name in names:
                return arrays, names.index(name)
        if name not in self.layout.others:
            raise KeyError(f"{name!r} is no parameter of this network. Use one of {[*self]}.")
        return self.others, name

    def _label(self, name: str, labels: tuple[str, ...]) -> str:
        holder, key = self._place_of(name)
        return name if key == name else f"{labels[holder is self.biases]}[{key}]"
