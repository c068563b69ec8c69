"""python -m benchmarks.portfolio SUITE_FOLDER... [--check]"""

import argparse
import math
from pathlib import Path

from automl.files import bundled
from automl.search.space import built_in_space
from automl.tasks.classification import Classification
from automl.tasks.regression import Regression
from benchmarks.portfolio import choose
from benchmarks.portfolio.candidates import candidates
from benchmarks.portfolio.collect import collect
from benchmarks.suite import read_suite, set_aside

LENGTH = 36


def main() -> None:
    parser = argparse.ArgumentParser(description="Learn the portfolios in search_spaces/.")
    add = parser.add_argument
    add("suites", type=Path, nargs="+", help="folders with suite.json; test files are not read")
    add("--cache", type=Path, default=Path("benchmarks/.cache/portfolio"))
    add("--draws", type=int, default=0, help="random configurations, beside the designed ones")
    add("--seconds", type=float, default=math.inf, help="the most for one configuration's folds")
    add("--check", action="store_true", help="also test portfolios on tables that they did not see")
    options = parser.parse_args()

    found = [data for suite in options.suites for data in read_suite(suite) if not data.is_forecast]
    used = [data for data in found if data.name not in set_aside(found)]
    wanted = candidates(options.draws)
    tables = [choose.Table.load(**t) for t in collect(used, wanted, options.cache, options.seconds)]
    fixed = {params["place"]: i for i, (_, params) in enumerate(wanted) if "place" in params}
    chosen = [wanted[index] for index in choose.learn_order(tables, fixed, LENGTH)]
    for task in (Classification, Regression):
        families = built_in_space(task).families
        portfolio = [(name, _changed(families[name], params)) for name, params in chosen]
        file = bundled("search_spaces") / f"{task.name}-portfolio.toml"
        file.write_text(choose.as_toml(portfolio))
    if options.check:
        choose.check(tables, fixed, LENGTH)


def _changed(family, params):
    """The parameters that the family has, and that differ from its defaults."""
    defaults = family.complete({})
    return {key: value for key, value in params.items() if value != defaults.get(key, value)}


if __name__ == "__main__":
    main()
