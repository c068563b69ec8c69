"""What `automl profile` and `automl report` do."""

import os
from pathlib import Path
from typing import Any

from automl.settings.columns import ColumnOptions
from automl.settings.reporting import ReportOptions


def profile(data: Any, out: Path | str | None = None, **options: Any) -> dict[str, Any]:
    """A table's columns, their relations and the guardrails' findings; `out` adds a page.

    The options are those of `automl profile --help`, with underscores.
    """
    page, given = None if out is None else Path(out), ColumnOptions.of(options)
    # Imported late, here and below, so that a mistyped option is refused at once.
    from automl.data.outputs import check_output
    from automl.data.profile import profile as describe
    from automl.data.read import read_table

    check_output(page, data, given.test, kind="page")
    facts = describe(read_table(data, given), given, whole=True)
    if page:
        from automl.report.profile import write_profile_page

        write_profile_page(facts, page)
    return facts


def write_report(run: os.PathLike[str] | str, *, trust: bool = False, **options: Any) -> Path:
    """Write a run's page again, with every explanation, and return its path.

    The options are those of `automl report --help`, with underscores.
    """
    given = ReportOptions.of(options)
    from automl.report.sweep import rewrite_report
    from automl.run.results import Run

    opened = Run(Path(run), trust)
    rewrite_report(opened, given)
    return opened.report
