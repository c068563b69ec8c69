"""The data and code that a worker needs to run trials."""

import ast
import importlib.abc
import importlib.machinery
import importlib.metadata
import importlib.util
import io
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

import cloudpickle

if TYPE_CHECKING:
    from automl.families import Family

# Modules that every worker needs, and the distributions whose versions have to agree.
_DISTRIBUTIONS = {"automl": "automl-sweeper", "sklearn": "scikit-learn"}
_ALWAYS_NEEDED = ("automl", "lightgbm", "numpy", "pandas", "scipy", "sklearn")


@dataclass(frozen=True)
class Payload:
    """A pickled task, with whatever it needs of the user's own modules."""

    task: bytes
    arrays: Sequence[Any]  # kept out of the pickle, so that a node's workers share one copy
    sources: dict[str, tuple[str, bytes]]  # the user's modules: each one's path and text
    packages: dict[str, tuple[str, str | None]]  # each needed module's distribution and version

    @classmethod
    def pack(cls, task: Any, families: Sequence[Family]) -> Payload:
        # Families travel with their trials; here they only show what they will need.
        (probe := _RecordingPickler(io.BytesIO())).dump(families)
        content, arrays = io.BytesIO(), list[pickle.PickleBuffer]()
        pickler = _RecordingPickler(content, protocol=5, buffer_callback=arrays.append)
        pickler.dump((task, probe.of_script))
        modules = probe.modules | pickler.modules
        sources = _own_sources(modules)
        needed = {*_ALWAYS_NEEDED, *modules & sys.modules.keys()}
        for family in families:
            needed |= {*family.needs[1:], *["skops"] * family.custom}
        needed -= {"__main__", *sources, *sys.stdlib_module_names}
        packages = {name: _distribution(name) for name in sorted(needed)}
        shared = [pickle.PickleBuffer(array.raw()) for array in arrays]
        return cls(content.getvalue(), shared, sources, packages)

    def open(self) -> Any:
        sys.meta_path.insert(0, _SourceFinder(self.sources))
        task, of_script = pickle.loads(self.task, buffers=self.arrays)
        # A fitted estimator is stored under its class's name, and looked up by it.
        script = ModuleType("__main__")
        vars(script).update(of_script)
        sys.modules["__main__"] = script
        return task

    def package_check(self) -> Callable[[], str]:
        """A function that says how the packages where it is called differ from the needed ones."""
        packages = self.packages

        # Nested, so that it is pickled whole and runs on a node that lacks this package.
        def differences() -> str:
            import importlib.metadata
            import importlib.util

            found = []
            for module, (name, wanted) in packages.items():
                if importlib.util.find_spec(module) is None:
                    found.append(f"lacks {name}")
                elif wanted:
                    there = next(iter(importlib.metadata.distributions(name=name)), None)
                    if there and there.version != wanted:
                        found.append(f"has {name} {there.version} instead of {wanted}")
            return ", ".join(found)

        return differences


class _RecordingPickler(cloudpickle.Pickler):
    """Records the top-level modules that the pickle will import."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.modules: set[str] = set()
        self.of_script: dict[str, Any] = {}  # what the user's script or notebook defines

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__.partition(".")[0])
        elif isinstance(value, type | FunctionType) and value.__module__:
            self.modules.add(value.__module__.partition(".")[0])
            if value.__module__ == "__main__":
                self.of_script[value.__name__] = value
        return super().reducer_override(value)


def _distribution(module: str) -> tuple[str, str | None]:
    name = _DISTRIBUTIONS.get(module, module)
    try:
        return name, importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return name, None


def _own_sources(modules: set[str]) -> dict[str, tuple[str, bytes]]:
    """Those in the working folder or beside the script, and all that they import from there."""
    roots = {Path.cwd().resolve(), Path(sys.path[0]).resolve()}
    sources, seen = {}, {"__main__", *_ALWAYS_NEEDED, *sys.stdlib_module_names}
    waiting = modules - seen
    while waiting:
        seen.add(top := waiting.pop())
        for name, path in _files_of(top, roots):
            sources[name] = str(path), path.read_bytes()
            waiting |= _imported_by(sources[name][1]) - seen
    return sources


def _files_of(module: str, roots: set[Path]) -> Iterator[tuple[str, Path]]:
    try:
        spec = importlib.util.find_spec(module)
    except ValueError:  # made at run time, so it has no file
        return
    if spec is None or not (spec.has_location or spec.submodule_search_locations):
        return
    for place in map(Path, spec.submodule_search_locations or [str(spec.origin)]):
        if place.parent.resolve() in roots:
            for path in [place, *place.rglob("*.py")]:
                if path.suffix == ".py":
                    name = ".".join(path.relative_to(place.parent).with_suffix("").parts)
                    yield name.removesuffix(".__init__"), path


def _imported_by(source: bytes) -> set[str]:
    names = []
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
    return {name.partition(".")[0] for name in names}


class _SourceFinder(importlib.abc.MetaPathFinder):
    def __init__(self, sources: dict[str, tuple[str, bytes]]) -> None:
        self.sources = sources

    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        has_children = any(other.startswith(f"{name}.") for other in self.sources)
        if name not in self.sources:
            spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
            return spec if has_children else None
        loader = _ShippedLoader(name, *self.sources[name])
        return importlib.util.spec_from_file_location(name, loader.path, loader=loader)


class _ShippedLoader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, text: bytes) -> None:
        super().__init__(name, path)
        self.text = text

    def get_data(self, path: str) -> bytes:
        return self.text if path == self.path else super().get_data(path)

    def path_stats(self, path: str) -> NoReturn:
        raise OSError("A node's own bytecode may be of an older copy.")
