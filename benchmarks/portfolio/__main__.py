"""python -m benchmarks.portfolio SUITE_FOLDER [--check]"""

import argparse
import json
import math
import sys
from pathlib import Path

from automl.bundled import bundled
from benchmarks.portfolio import choose, collect

LENGTH = 28

parser = argparse.ArgumentParser(description="Learn search_spaces/tabular-starts.toml.")
parser.add_argument("suite", type=Path, help="a folder with suite.json; test files are not read")
parser.add_argument("--cache", type=Path, default=Path("benchmarks/.cache/portfolio"))
parser.add_argument("--pause-after", type=float, default=math.inf, metavar="SECONDS")
parser.add_argument("--check", action="store_true", help="also check it, leaving one table out")
args = parser.parse_args()

entries = json.loads((args.suite / "suite.json").read_bytes())
entries = [entry for entry in entries if entry["kind"] != "forecast"]
if not collect.collect(args.suite, entries, args.cache, args.pause_after):
    sys.exit("Paused. Run the same command to go on.")
tables = [choose.Table.load(args.cache, entry["name"]) for entry in entries]
starts = choose.as_toml(choose.learn_order(tables, LENGTH))
(bundled("search_spaces") / "tabular-starts.toml").write_text(starts)
if args.check:
    choose.check(tables, LENGTH)
