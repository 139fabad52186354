"""The package installs as users install it, and runs the README's first example.

These tests need the package index. Without one they skip, unless `XPMLP_REQUIRE_INDEX` is set.
"""

import os
import re
import shutil
import subprocess
import sys
import venv
from importlib.metadata import PathDistribution
from pathlib import Path
from zipfile import Path as ZipPath
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement

from tests.helpers import WINDOWS

ROOT = Path(__file__).parents[1]
SCRIPTS = "Scripts" if WINDOWS else "bin"
NO_LLVMLITE_WHEEL = {"sys_platform": "linux", "platform_machine": "ppc64le"}


def python(*arguments, executable=sys.executable, cwd=None):
    # With the checkout on its path, a broken installation would still work.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [executable, *arguments]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def succeeded(process):
    assert process.returncode == 0, process.stdout + process.stderr
    return process


def unavailable(reason):
    (pytest.fail if os.environ.get("XPMLP_REQUIRE_INDEX") else pytest.skip)(reason)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    options = "--no-deps", "--retries=1", "--timeout=15", "--dest", tmp_path_factory.mktemp("index")
    probe = python("-m", "pip", "download", *options, "hatchling")
    if probe.returncode:
        unavailable(f"needs the package index: {probe.stderr.strip()}")


@pytest.fixture(scope="module")
def wheel(index, tmp_path_factory):
    """Built from the source archive, which shows that the archive is complete too."""
    folder = tmp_path_factory.mktemp("dist")
    succeeded(python("-m", "build", "--outdir", folder, ROOT))
    [built] = folder.glob("*.whl")
    return built


def requirements(wheel, platform=None):
    """What pip would install with the wheel, here or on another platform."""
    [folder] = (path for path in ZipPath(wheel).iterdir() if path.name.endswith(".dist-info"))
    listed = map(Requirement, PathDistribution(folder).requires)
    return {r.name: r for r in listed if not r.marker or r.marker.evaluate(platform)}


def install_and_run_readme(folder, *pip_arguments):
    """Run the example in a new environment. Return the engine it names, and its warnings."""
    venv.create(folder / "venv", symlinks=not WINDOWS)
    executable = shutil.which("python", path=folder / "venv" / SCRIPTS)
    succeeded(
        python("-m", "pip", "--python", executable, "install", "--no-compile", *pip_arguments)
    )
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    ran = succeeded(python("-W", "always", "-c", example, executable=executable, cwd=folder))
    accuracy, engine = re.search(r"(\d+)% .* (\w+) engine", ran.stdout).groups()
    assert int(accuracy) >= 95
    return engine, ran.stderr


@pytest.fixture
def best_engine(wheel):
    return "compiled" if "llvmlite" in requirements(wheel) else "reference"


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel):
    with ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    modules = {path.relative_to(ROOT).as_posix() for path in (ROOT / "xpmlp").rglob("*.py")}
    headers = {f"xpmlp/engines/cuda/{name}.cuh" for name in ("prelude", "contract", "tensor_cores")}
    assert shipped == modules | headers | {"xpmlp/py.typed"}


@pytest.mark.parametrize("cuda", [12, 13])
def test_cupy_comes_only_with_its_extra(wheel, cuda):
    added = requirements(wheel, {"extra": f"cuda{cuda}"}).keys() - requirements(wheel).keys()
    assert added == {f"cupy-cuda{cuda}x"}


@pytest.mark.parametrize(
    ("system", "with_it", "without"),
    [("linux", "aarch64", "i686"), ("darwin", "arm64", "x86_64"), ("win32", "AMD64", "ARM64")],
)
def test_llvmlite_comes_only_where_the_cpu_engine_can_run(wheel, system, with_it, without):
    platforms = ({"sys_platform": system, "platform_machine": x} for x in (with_it, without))
    assert ["llvmlite" in requirements(wheel, x) for x in platforms] == [True, False]


def test_the_wheel_runs_the_readme(wheel, best_engine, tmp_path):
    engine, warnings = install_and_run_readme(tmp_path, wheel)
    assert engine == best_engine
    assert engine == "reference" or not warnings


def test_the_command_is_installed_and_names_the_extra_that_it_lacks(wheel, tmp_path):
    install_and_run_readme(tmp_path, wheel)
    python_there, command = (tmp_path / "venv" / SCRIPTS / name for name in ("python", "xpmlp"))
    assert "NumPy" in succeeded(python("info", executable=command, cwd=tmp_path)).stdout
    (tmp_path / "a.csv").write_text("a,b\n1,2\n")
    refused = python("-m", "xpmlp", "train", "a.csv", executable=python_there, cwd=tmp_path)
    [line] = refused.stderr.splitlines()
    assert refused.returncode == 1
    assert 'pip install ".[cli]"' in line


def test_an_install_from_git_runs_the_readme(best_engine, tmp_path):
    """This installs the last commit, not the files as they are now."""
    if not (ROOT / ".git").exists():
        unavailable("needs a git checkout")
    engine, _ = install_and_run_readme(tmp_path, f"git+{ROOT.as_uri()}")
    assert engine == best_engine


def test_where_llvmlite_has_no_wheel_the_reference_engine_runs_and_says_so_once(wheel, tmp_path):
    needed = requirements(wheel, NO_LLVMLITE_WHEEL)
    assert "llvmlite" not in needed
    others = (f"{name}{requirement.specifier}" for name, requirement in needed.items())
    engine, warnings = install_and_run_readme(tmp_path, "--no-deps", wheel, *others)
    assert engine == "reference"
    assert warnings.count("EngineWarning") == 1
    assert "llvmlite" in warnings
