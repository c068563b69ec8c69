"""Writes docs/reference.md and automl/keywords.py from the code: python -m scripts.reference"""

import importlib
import inspect
import re
import types
import typing
from pathlib import Path

import automl
from automl import settings
from automl.cli.main import COMMANDS
from automl.model.forecaster import Forecaster
from automl.model.supervised import Classifier

ROOT = Path(__file__).parents[1]
# For each function: its group of options, and those that it names as parameters instead.
KEYWORDS = {
    "Sweep": (settings.Settings, {"target"}),
    "Resume": (settings.SearchOptions, set()),
    "Evaluate": (settings.EvaluateOptions, set()),
    "Profile": (settings.ColumnOptions, set()),
    "Report": (settings.ReportOptions, set()),
    "Export": (settings.ExportOptions, {"out"}),
    "Retrain": (settings.RetrainOptions, set()),
}
METHODS = {
    "run": (automl.Run, None),
    "model": (
        Classifier,
        ["predict", "predict_proba", "predict_table", "evaluate", "explain", "save"],
    ),
    "forecaster": (Forecaster, ["predict", "future", "evaluate"]),
}
READING = list(settings.ReadOptions.model_fields)


class Arguments:
    """Takes the place of a parser, and notes each argument's name, form and help."""

    def __init__(self):
        self.rows, self.epilog = {}, ""

    def add_argument_group(self, title):
        return self

    def add_argument(self, name, **how):
        value = how.get("metavar") or "|".join(how.get("choices", ()))
        if name.startswith("-") and not value and "action" not in how:
            value = name.strip("-").upper()
        shown = f"{name} {value}".strip() if name.startswith("-") else value
        self.rows[name] = shown, how.get("help", "").replace("%%", "%")


def table(rows):
    cells = ([cell.replace("|", "\\|") for cell in row] for row in rows)
    lines = (f"| `{name}` | {text} |" for name, text in cells)
    return "\n".join(["| Argument | Meaning |", "|---|---|", *lines])


def commands():
    shared = [settings.flag(name) for name in READING]
    for name, (home, summary) in COMMANDS.items():
        module = importlib.import_module(f"automl.cli.{home}")
        getattr(module, f"add_{name}_arguments")(found := Arguments())
        reading = [found.rows.pop(flag) for flag in shared if flag in found.rows]
        also = " It also takes the [reading options](#reading-options)." * bool(reading)
        lead = f"{summary[0].upper()}{summary[1:]}.{also} {found.epilog}".strip()
        yield f"### automl {name}\n\n{lead}\n\n{table(found.rows.values())}"
    yield f"### Reading options\n\n{table(reading)}"


def entry(name, thing):
    """A docstring as Markdown, without the options, which the commands' tables have."""
    call = getattr(thing, "fget", thing)
    text = re.sub(r"(?s)Other Parameters\n-+\n.*?\n\n", "", inspect.getdoc(call) or "")
    lead, *sections = re.split(r"\n\n(\w+)\n-+\n", text)
    parts = [f"### {name}", lead]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            parts.append("```python\n{}\n```".format(re.sub(r"(?m)^(>>>|\.\.\.) ", "", body)))
        else:
            items = (each.partition("\n") for each in re.split(r"\n(?=\S)", body))
            listed = [f"- `{head}` {' '.join(note.split())}".strip() for head, _, note in items]
            parts.append("\n".join([f"{title}:", "", *listed]))
    return "\n\n".join(parts)


def functions():
    for name in automl.__all__:
        yield entry(f"automl.{name}", getattr(automl, name))
    for prefix, (kind, names) in METHODS.items():
        for name in names or [name for name in vars(kind) if not name.startswith("_")]:
            method = inspect.getattr_static(kind, name)
            yield entry(f"{prefix}.{name}", getattr(method, "func", method))


def reference():
    lead = (
        "# Reference\n\nEvery command and Python function. A command's options are also its "
        "function's keywords, with underscores:\n`--time-budget 60` is `time_budget=60`. "
        "`python -m scripts.reference` writes this page from the code."
    )
    return "\n\n".join([lead, "## Commands", *commands(), "## Python", *functions()]) + "\n"


def accepted(annotation):
    """The types that an option takes. Lists, tables, paths and durations may be given as text."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return [name for each in arguments for name in accepted(each)]
    if origin is typing.Annotated:
        return [*accepted(arguments[0]), "str"]
    if origin is typing.Literal:
        return ["str"]
    name = getattr(origin or annotation, "__name__", "Any")
    wider = {
        "list": ["list[Any]", "str"],
        "dict": ["dict[str, Any]", "str"],
        "Path": ["Path", "str"],
    }
    return (wider | {"Callable": ["Callable[..., float]"], "NoneType": ["None"]}).get(name, [name])


def keywords():
    fields = {
        f"{name}Keywords": {n: f for n, f in group.model_fields.items() if n not in named}
        for name, (group, named) in KEYWORDS.items()
    }
    fields["ResumeKeywords"] |= {n: fields["SweepKeywords"][n] for n in ("metric", "space")}
    fields["ReadKeywords"] = settings.ReadOptions.model_fields
    parts = [
        '"""The options as keywords, for editors. Written by `python -m scripts.reference`."""'
        "\n\nfrom collections.abc import Callable\nfrom pathlib import Path"
        "\nfrom typing import Any, TypedDict"
    ]
    done = {}
    for name, own in sorted(fields.items(), key=lambda item: len(item[1])):
        bases = [
            base
            for base in done
            if all(own.get(n) and own[n].annotation == f.annotation for n, f in done[base].items())
        ]
        inherited = {n for base in bases for n in done[base]}
        bases = [
            base for base in bases if not any(done[base].keys() < done[b].keys() for b in bases)
        ]
        lines = [f"class {name}({', '.join(bases) or 'TypedDict'}, total=False):"]
        for option in (n for n in own if n not in inherited):
            names = sorted(dict.fromkeys(accepted(own[option].annotation)), key="None".__eq__)
            lines.append(f"    {option}: {' | '.join(names)}")
        parts.append("\n".join(lines))
        done[name] = own
    return "\n\n\n".join(parts) + "\n"


GENERATED = {"docs/reference.md": reference, "automl/keywords.py": keywords}

if __name__ == "__main__":
    for path, content in GENERATED.items():
        (ROOT / path).write_text(content(), encoding="utf-8")
