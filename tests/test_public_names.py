"""The package uses no private name of any library, and replaces no name of one."""

import ast
import importlib
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "automl"
# Documented by their owners, in spite of the underscore.
DOCUMENTED = {"_exit", "_replace", "_asdict", "_fields", "_repr_html_"}


def is_private(name):
    return name.startswith("_") and name.strip("_") and not name.endswith("__")


def root_of(node):
    while isinstance(node, ast.Attribute):
        node = node.value
    return getattr(node, "id", None)


def libraries_in(nodes):
    """The names that a file binds to a library, with what each stands for."""
    found = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            found |= {(each.asname or each.name.split(".")[0]): each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            found |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
    return {name: path for name, path in found.items() if not path.startswith("automl")}


def offences(source, own_attributes=()):
    nodes = list(ast.walk(ast.parse(source)))
    libraries = libraries_in(nodes)
    names = [part for path in libraries.values() for part in path.split(".")]
    for node in nodes:
        if isinstance(node, ast.keyword):
            names.append(node.arg or "")
        elif isinstance(node, ast.Attribute):
            if root_of(node) in libraries and not isinstance(node.ctx, ast.Load):
                yield f"replaces {ast.unparse(node)}"
            if root_of(node) in libraries or node.attr not in own_attributes:
                names.append(node.attr)
        elif isinstance(node, ast.Call):
            called = ast.unparse(node.func).rpartition(".")[2]
            if called in ("setattr", "delattr") and root_of(node.args[0]) in libraries:
                yield f"replaces {ast.unparse(node)}"
            if re.fullmatch("(get|set|has)attr|import_module|resolve_name", called):
                texts = [each.value for each in node.args[:2] if isinstance(each, ast.Constant)]
                names += [part for text in texts for part in re.split("[.:]", str(text))]
    yield from (f"uses {name}" for name in names if is_private(name) and name not in DOCUMENTED)


def attributes_defined_in(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] * (ast.unparse(node.value) == "self")
        elif isinstance(node, ast.AnnAssign):
            yield ast.unparse(node.target)


def overridden(source, namespace):
    """Private names that a class defines although a base class from a library has them."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.ClassDef) and node.bases:
            own = set(filter(is_private, attributes_defined_in(ast.unparse(node)))) - DOCUMENTED
            for base in namespace()[node.name].__mro__[1:] if own else ():
                if not base.__module__.startswith("automl"):
                    yield from (f"overrides {name}" for name in own & vars(base).keys())


def test_the_package_keeps_to_public_names():
    sources = {path: path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}
    own = {name for source in sources.values() for name in attributes_defined_in(source)}
    found = []
    for path, source in sources.items():
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        inherited = overridden(source, lambda name=name: vars(importlib.import_module(name)))
        found += [f"{name} {each}" for each in (*offences(source, own), *inherited)]
    assert not found


@pytest.mark.parametrize(
    "source",
    [
        "from ray._private import services",
        "import ray._raylet",
        "from ray.tune.tune import _create_default_callbacks",
        "import ray; ray.init(_temp_dir='x')",
        "import ray; ray.init = print",
        "from ray import tune; setattr(tune, 'run', print)",
        "import importlib; importlib.import_module('ray._raylet')",
        "frame._mgr",
        "getattr(frame, '_mgr')",
    ],
)
def test_the_check_finds(source):
    assert list(offences(source))


def test_the_check_finds_an_overridden_private_method():
    source = "import queue\nclass Own(queue.Queue):\n    def _put(self): ...\n    def _mine(s): ..."
    exec(source, namespace := {})
    assert list(overridden(source, lambda: namespace)) == ["overrides _put"]
