"""python -m benchmarks.portfolio SUITE_FOLDER [--check] [--extras]"""

import argparse
import json
import math
import sys
from pathlib import Path

from automl.files import bundled
from benchmarks.portfolio import choose, collect

LENGTH = 28

parser = argparse.ArgumentParser(description="Learn search_spaces/tabular-portfolio.toml.")
parser.add_argument("suite", type=Path, help="a folder with suite.json; test files are not read")
parser.add_argument("--cache", type=Path, default=Path("benchmarks/.cache/portfolio"))
parser.add_argument("--pause-after", type=float, default=math.inf, metavar="SECONDS")
parser.add_argument("--check", action="store_true", help="also check it, leaving one table out")
parser.add_argument("--extras", action="store_true", help="also measure what the boosters add")
args = parser.parse_args()

entries = json.loads((args.suite / "suite.json").read_bytes())
entries = [entry for entry in entries if entry["kind"] != "forecast"]
built_in = list(collect.candidates())
wanted = built_in + collect.EXTRAS * args.extras
if not collect.collect(args.suite, entries, wanted, args.cache, args.pause_after):
    sys.exit("Paused. Run the same command to go on.")
tables = [choose.Table.load(args.cache, entry["name"], built_in) for entry in entries]
order = choose.learn_order(tables, LENGTH)
(bundled("search_spaces") / "tabular-portfolio.toml").write_text(choose.as_toml(order))
if args.check:
    choose.check(tables, LENGTH)
if args.extras:
    tables = [choose.Table.load(args.cache, entry["name"], wanted) for entry in entries]
    choose.extra_gains(tables, order, [name for name, _ in collect.EXTRAS])
