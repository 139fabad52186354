"""Print the API reference, from the docstrings. `make docs` writes it to `docs/api.md`."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise

import xpmlp
import xpmlp.maths.layers

MODELS = (
    *("MLP", "load", "fit_many", "predict_many", "check_gradients", "compile", "lbfgs", "Random"),
    *("History", "Step", "MLPClassifier", "MLPRegressor", "TabularClassifier", "TabularRegressor"),
)
FILES = "read_table", "read_pictures", "Pictures", "PictureClassifier"
OPTIMIZERS = "SGD", "Adam", "AdamW", "RMSprop", "Muon"
BASES = "Layer", "Activation", "Loss", "Optimizer", "Schedule"
TOLD = "Context", "Parameter"
TABLES = {
    "Activations": (xpmlp.activations, xpmlp.activations.ACTIVATIONS),
    "Losses": (xpmlp.losses, xpmlp.losses.LOSSES),
    "Schedules": (xpmlp.schedules, xpmlp.schedules.SCHEDULES),
}


def reference() -> str:
    lines = ["# API reference", "`make docs` builds this page from the docstrings."]
    others = [name for name in xpmlp.__all__ if name not in MODELS + OPTIMIZERS + BASES]
    groups = {"Models": MODELS, "Tables and pictures": FILES, "Optimizers": OPTIMIZERS}
    groups |= {"Base classes": BASES, "Others": others}
    for title, names in groups.items():
        lines.append(f"## {title}")
        for name in names:
            if not inspect.ismodule(thing := getattr(xpmlp, name)):
                lines += entry(name, thing, members=title != "Optimizers")
    repeat = type(xpmlp.compile(print)).repeat
    at = lines.index("### `lbfgs`")
    lines[at:at] = "#### `compile(function).repeat`", call("repeat", repeat), prose(repeat.__doc__)
    lines.append("## Layers")
    for name in sorted(xpmlp.maths.layers.__all__, key=lambda name: name in TOLD):
        if name != "Layer":
            lines += entry(f"layers.{name}", getattr(xpmlp.layers, name), members=name in TOLD)
    for title, (module, table) in TABLES.items():
        lines.append(f"## {title}")
        prefix = module.__name__.rpartition(".")[2]
        for key, formula in table.items():
            name = f"{prefix}.{type(formula).__name__}"
            lines += entry(name, type(formula), members=False, note=f' or `"{key}"`')
    return "\n\n".join(filter(None, lines))


def entry(name: str, thing: object, *, members: bool, note: str = "") -> Iterator[str]:
    yield f"### `{name}`{note}"
    plain = inspect.isclass(thing) and (inspect.isabstract(thing) or issubclass(thing, Exception))
    is_given = name.rpartition(".")[2] in ("History", "Step", "Cache", "Pictures", *TOLD)
    yield "" if plain or is_given else call(name, thing)
    yield prose(thing.__doc__)
    if not (members and inspect.isclass(thing)):
        return
    ours = [kind for kind in thing.__mro__ if kind.__module__.startswith("xpmlp")]
    yield "\n".join(line for kind in reversed(ours) for line in attributes(kind))
    for member in dict.fromkeys(x for kind in ours for x in vars(kind) if not x.startswith("_")):
        value = getattr(thing, member)
        if inspect.isroutine(value) and value.__doc__ and value.__module__.startswith("xpmlp"):
            yield from (f"#### `{name}.{member}`", call(member, value), prose(value.__doc__))


def attributes(kind: type) -> Iterator[str]:
    """Fields and properties that have a docstring."""
    (definition,) = ast.parse(inspect.getsource(kind)).body
    for first, second in pairwise(definition.body):
        is_documented = isinstance(first, ast.AnnAssign) and isinstance(second, ast.Expr)
        if is_documented and not first.target.id.startswith("_"):
            yield f"- `{first.target.id}`: {' '.join(second.value.value.split())}"
    for name, value in vars(kind).items():
        if isinstance(value, property) and value.__doc__ and not name.startswith("_"):
            yield f"- `{name}`: {' '.join(value.__doc__.split())}"


def call(name: str, function: object) -> str:
    parameters = [
        p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()
    ]
    text = name + str(inspect.Signature([p for p in parameters if p.name != "self"]))
    return fenced(textwrap.fill(text, 96, subsequent_indent="    "))


def prose(docstring: str | None) -> str:
    """Examples and equations keep their layout, and arguments become a list."""
    paragraphs = []
    for text in inspect.cleandoc(docstring or "").split("\n\n"):
        if match := re.match(r"(Args|Raises):\n", text):
            items = re.sub(r"\n {8}", " ", text[match.end() :])
            lead = "Raises:\n\n" if match[1] == "Raises" else ""
            text = lead + re.sub(r"(?m)^ {4}(\w+):", r"- `\1`:", items)
        elif re.search(r"^>>>|←|^forward  ", text):
            text = fenced(text)
        paragraphs.append(text)
    return "\n\n".join(paragraphs)


def fenced(text: str) -> str:
    return f"```text\n{text}\n```"


if __name__ == "__main__":
    print(reference())
