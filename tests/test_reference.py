"""The public functions document themselves, and the generated files follow the code."""

import inspect
import pydoc

import pytest

import automl
from automl.settings import Settings
from scripts.reference import GENERATED, ROOT


@pytest.mark.parametrize("path", GENERATED)
def test_generated_files_are_up_to_date(path):
    written = (ROOT / path).read_text(encoding="utf-8")
    assert written == GENERATED[path](), "Run: python -m scripts.reference"


@pytest.mark.parametrize("name", [n for n in automl.__all__ if n[0].islower()])
def test_a_public_function_describes_each_parameter_and_has_an_example(name):
    function = getattr(automl, name)
    text = inspect.getdoc(function)
    described = text[text.index("Parameters\n---") : text.index("Examples\n---")]
    assert all(parameter in described for parameter in inspect.signature(function).parameters)
    assert f"automl.{name}(" in text


def test_help_shows_every_option_of_a_sweep():
    shown = pydoc.render_doc(automl.sweep, renderer=pydoc.plaintext)
    assert all(f"{name}=" in shown or name == "target" for name in Settings.model_fields)
    assert Settings.model_fields["time_budget"].description in shown
