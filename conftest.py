"""Docstring examples in the package may use its public names without importing them."""

import pytest

import xpmlp


@pytest.fixture(autouse=True)
def _public_names(doctest_namespace):
    doctest_namespace.update({name: getattr(xpmlp, name) for name in xpmlp.__all__})
