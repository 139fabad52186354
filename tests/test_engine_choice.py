"""`engine="auto"` compiles what it can and says so once when it cannot; "compiled" raises."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

import array_api_strict
import pytest

import xpmlp
from tests.helpers import assert_all_close, classifier, parameters, problem
from xpmlp import MLP, EngineError, EngineWarning, engines
from xpmlp.maths.activations import ACTIVATIONS, Activation, Tanh
from xpmlp.maths.losses import LOSSES


@pytest.fixture(autouse=True)
def _nothing_said_yet():
    engines._say_once.cache_clear()
    engines._cpu_engine.cache_clear()


@dataclass(frozen=True)
class Sine(Activation):
    frequency: float

    def forward(self, z, *, xp):
        return xp.sin(self.frequency * z)

    def backward(self, dy, z, y, *, xp):
        return dy * self.frequency * xp.cos(self.frequency * z)


@dataclass(frozen=True)
class Peeking(Tanh):
    def forward(self, z, *, xp):
        return xp.tanh(z) if xp.max(z) < 1e9 else z


def assert_falls_back(make, reason):
    with pytest.raises(EngineError, match=reason):
        make(engine="compiled").fit(*problem(), epochs=1)
    with pytest.warns(EngineWarning, match=reason) as said:
        histories = [make().fit(*problem(), epochs=1) for _ in range(2)]
    assert (len(said), [history.engine for history in histories]) == (1, ["reference"] * 2)


def test_a_new_activation_is_one_class_and_runs_compiled_with_its_own_constants():
    pytest.importorskip("llvmlite")
    for frequency in 1.5, 2.5:
        options = {"activations": [Sine(frequency), "softmax"], "seed": 0, "dtype": "float64"}
        net, reference = MLP([5, 7, 3], **options), MLP([5, 7, 3], **options, engine="reference")
        assert net.fit(*problem(), epochs=2).engine == "compiled"
        reference.fit(*problem(), epochs=2)
        assert_all_close(parameters(net), parameters(reference), 1e-12)


def test_a_formula_that_looks_at_values_runs_on_the_reference():
    pytest.importorskip("llvmlite")
    assert_falls_back(lambda **o: MLP([5, 7, 3], [Peeking(), "softmax"], **o), "value is not known")


@pytest.mark.parametrize(
    ("formula", "error"),
    [(lambda z: z.clip(-1, 1), "AttributeError"), (lambda z: z / len(z), "TypeError")],
)
def test_a_formula_that_asks_more_of_an_array_than_a_symbol_can_do_falls_back(formula, error):
    @dataclass(frozen=True)
    class NumPyOnly(Tanh):
        def forward(self, z, *, xp):
            return formula(z)

    pytest.importorskip("llvmlite")
    assert_falls_back(lambda **o: MLP([5, 7, 3], [NumPyOnly(), "softmax"], **o), error)


def test_another_library_runs_on_the_reference():
    assert_falls_back(lambda **o: classifier(backend=array_api_strict, **o), "array_api_strict")


def test_without_llvmlite_the_reference_runs(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("xpmlp.engines.cpu.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    monkeypatch.setitem(sys.modules, "llvmlite.binding", None)
    assert_falls_back(classifier, "llvmlite")


def test_with_too_old_an_llvmlite_the_reference_runs(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("llvmlite"), "__version__", "0.44.0")
    project = (Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8")
    assert_falls_back(
        classifier, "0.44.0 is too old.*" + re.search(r"llvmlite>=[\d.]+", project)[0]
    )


def test_no_formula_is_named_in_the_compiler_or_the_engines():
    primitives = {"exp", "sin", "top_k", "tanh", "identity"}
    names = {*ACTIVATIONS, *LOSSES, "adam", "adamw", "sgd", "nesterov"} - primitives
    package = Path(xpmlp.__file__).parent
    for path in [*package.glob("compiler/**/*.py"), *package.glob("engines/**/*.py")]:
        assert not names & set(re.findall(r"\w+", path.read_text("utf-8").lower())), path
