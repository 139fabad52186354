"""Rules for the tests and for the package's docstring examples alike."""

import re
from importlib.util import find_spec

import pytest

import xpmlp

OPTIONAL = "chardet", "clevercsv", "openpyxl", "polars", "pyarrow", "python_calamine"
OPTIONAL += "onnx", "onnxruntime"
MISSING = [name for name in OPTIONAL if find_spec(name) is None]


def pytest_ignore_collect(collection_path):
    """A module with no examples is not imported to look for them: it may need a missing package."""
    if collection_path.suffix == ".py" and not collection_path.name.startswith("test_"):
        return b">>>" not in collection_path.read_bytes() or None
    return None


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _skipped_for_want_of_a_package((yield), collector)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _skipped_for_want_of_a_package((yield), item)


def _skipped_for_want_of_a_package(report, node):
    """The error may come from an import, from the command's stderr, or from another process."""
    for name in MISSING if report.failed else ():
        if re.search(
            rf"(No module named|This needs) \W*{name}\b", report.longreprtext + report.capstderr
        ):
            report.outcome, report.longrepr = "skipped", (str(node.path), 0, f"needs {name}")
    return report


@pytest.fixture(autouse=True)
def _public_names(doctest_namespace):
    """Examples may use the public names without importing them."""
    doctest_namespace.update({name: getattr(xpmlp, name) for name in xpmlp.__all__})
