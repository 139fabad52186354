"""The docs say what the code does."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs.reference import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_every_snippet_runs(page, tmp_path, monkeypatch):
    code = "\n".join(snippets(page))
    for package in "torch", "onnx", "llvmlite":
        if package in code or package == "llvmlite":
            pytest.importorskip(package)
    (tmp_path / "page.py").write_text(code, "utf-8")
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)

    finished = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True
    )

    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_api_reference_is_that_of_the_docstrings():
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == reference() + "\n", "Run `make docs`."
