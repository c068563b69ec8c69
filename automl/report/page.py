"""Writes sections as one HTML file that needs no network."""

import functools
import importlib.util
from pathlib import Path

import jinja2

from automl.bundled import bundled
from automl.files import atomic_path
from automl.report.blocks import Section

# No text of a user's can spell this, since its brackets would be escaped.
_PLOTLY_PLACE = b"<plotly/>"


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(bundled("reports")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def _plotly() -> bytes:
    package = importlib.util.find_spec("plotly")
    assert package is not None and package.origin is not None
    return Path(package.origin).with_name("package_data").joinpath("plotly.min.js").read_bytes()


def write_page(path: Path, kind: str, title: str, subtitle: str, sections: list[Section]) -> None:
    html = (
        _templates()
        .get_template("page.html")
        .render(
            kind=kind,
            title=title,
            subtitle=subtitle,
            sections=[section for section in sections if section.blocks],
        )
    )
    before, after = html.encode(errors="replace").split(_PLOTLY_PLACE)
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.writelines([before, b"<script>", _plotly(), b"</script>", after])
