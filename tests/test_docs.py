"""The docs say what the code does."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import chart
from docs.reference import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("[de]*/*.md"))]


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_to_a_heading_finds_it(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text("utf-8"))
    assert [x for x in links if x[1] not in anchors(page.parent / (x[0] or page.name))] == []


def test_the_api_reference_is_that_of_the_docstrings():
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == reference() + "\n", "Run `make docs`."


def test_the_chart_shows_the_figures_of_the_benchmarks_page():
    drawn = chart.draw(chart.read(chart.PAGE.read_text("utf-8")))
    assert chart.PICTURE.read_text("utf-8") == drawn, "Run `make docs`."


def test_the_chart_gives_each_library_its_speed_over_the_fastest_peers():
    page = """
| Workload | One row |
|---|--:|
| tiny | 1.0 |

| Workload | Layers | xpmlp | scikit-learn | JAX | PyTorch |
|---|---|--:|--:|--:|--:|
| tiny | 64-32-10 | 500.0 | 4,000 | 2,000 | 1,000 |
"""
    speeds = {"xpmlp": 2, "JAX": 0.5, "PyTorch": 1, "scikit-learn": 0.25}
    assert chart.read(page) == [("tiny", "64-32-10", speeds)]
