"""Run automl-sweeper and its peers in turn on a suite folder. See docs/benchmarks.md."""

import argparse
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import losses, summary, write_up
from benchmarks.runs import Run, case_folder
from benchmarks.suite import Case, DataSet, read_suite
from benchmarks.systems import DEFAULT_ENTRANTS, PACING_PEER, PEER_TIME, Entrant

CACHE = Path(__file__).parent / ".cache"


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    add = parser.add_argument
    add("suite", type=Path, help="a folder with suite.json")
    add("--kind", choices=list(DEFAULT_ENTRANTS), help="default: both")
    add("--sets", type=names, default=[], help="data sets by name (default: all)")
    add("--systems", type=names, default=[], help="such as automl@30,automl@peer,flaml@60,lightgbm")
    add("--wrap", type=shlex.split, default=[], help="a prefix for each timed run")
    add("--redo", type=names, default=[], help="systems to run again: automl, or automl@30")
    add("--report-only", action="store_true", help="summarise what is cached; run nothing")
    add("--cache", type=Path, default=CACHE, help="for results and the peers' environments")
    add("--out", type=Path, help="for the tables and plots (default: CACHE/report)")
    return parser


def choose_sets(options: argparse.Namespace) -> list[DataSet]:
    if not (options.suite / "suite.json").is_file():
        raise ValueError(f"There is no suite.json in {options.suite}.")
    suite = [data for data in read_suite(options.suite) if options.kind in (None, data.group)]
    known = [data.name for data in suite]
    if unknown := [name for name in options.sets if name not in known]:
        raise ValueError(f"Unknown set '{unknown[0]}'. Choose from: {', '.join(known)}.")
    return [data for data in suite if not options.sets or data.name in options.sets]


def choose_entrants(options: argparse.Namespace, group: str, cases: list[Case]) -> list[Entrant]:
    labels = options.systems or names(DEFAULT_ENTRANTS[group])
    if options.report_only and not options.systems:
        folders = (path for case in cases for path in case_folder(options.cache, case).glob("*/"))
        labels = sorted({folder.name for folder in folders})
    entrants = [entrant for entrant in map(Entrant.parse, labels) if group in entrant.system.groups]
    if any(entrant.budget == PEER_TIME for entrant in entrants):
        entrants.insert(0, PACING_PEER[group])
    return list(dict.fromkeys(entrants))


def plan(options: argparse.Namespace) -> dict[str, list[Run]]:
    """The runs for tables and for forecasts. Systems take turns, so drift touches them alike."""
    data_sets, plans = choose_sets(options), {}
    for group in DEFAULT_ENTRANTS:
        cases = [case for data in data_sets if data.group == group for case in data.cases()]
        entrants = choose_entrants(options, group, cases)
        if runs := [Run(options.cache, case, entrant) for case in cases for entrant in entrants]:
            plans[group] = runs
    if not plans:
        raise ValueError("Nothing to compare: no system is chosen or cached for these sets.")
    for name in options.redo:
        if not any(run.entrant.is_called(name) for runs in plans.values() for run in runs):
            raise ValueError(f"--redo names '{name}', which is not among the systems to run.")
    if options.redo and options.report_only:
        raise ValueError("--report-only runs nothing: leave out --redo.")
    return plans


def budget_of(run: Run) -> float | None:
    if run.entrant.budget != PEER_TIME:
        return float(run.entrant.budget) if run.entrant.budget else None
    peer = Run(run.cache, run.case, PACING_PEER[run.case.data.group])
    return round(peer.figures()["fit_seconds"], 1) if peer.done else None


def complete(run: Run, wrap: Sequence[str]) -> bool:
    """Run it unless it is cached, and tell whether there is a result."""
    budget = budget_of(run)
    if run.done and run.figures()["budget"] == budget:
        return True
    label = f"{run.case.data.name}, window {run.case.window}, {run.entrant}"
    if budget is None and run.entrant.budget == PEER_TIME:
        print(f"{label}: skipped, since the peer has no time to match", file=sys.stderr)
        return False
    run.execute(budget, wrap)
    if run.done:
        loss, seconds = losses.loss_of(run.case, run.predictions()), run.figures()["fit_seconds"]
        print(f"{label}: loss {loss:.5g} in {seconds:.1f} s", file=sys.stderr)
    else:
        print(f"{label}: FAILED, see {run.log}", file=sys.stderr)
    return run.done


def report(group: str, runs: Sequence[Run], out: Path) -> None:
    results = summary.results_of(runs)
    if results.empty:
        print(f"No system has finished a set of {group}.", file=sys.stderr)
        return
    text = f"## {group.capitalize()}\n\n{write_up.markdown(runs, results)}"
    out.mkdir(parents=True, exist_ok=True)
    (out / f"{group}.md").write_text(text, encoding="utf-8")
    write_up.plot(results, out / f"{group}.svg")
    print(text)
    print(f"Wrote {group}.md and {group}.svg to {out}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = make_parser()
    options = parser.parse_args(arguments)
    options.cache = options.cache.resolve()
    try:
        plans = plan(options)
    except ValueError as error:
        parser.exit(2, f"{error}\n")
    every_run = [run for runs in plans.values() for run in runs]
    # All are dropped first, so that resuming an interrupted redo cannot mix old with new.
    for run in every_run:
        if any(run.entrant.is_called(name) for name in options.redo):
            shutil.rmtree(run.folder, ignore_errors=True)
    results = [] if options.report_only else [complete(run, options.wrap) for run in every_run]
    for group, runs in plans.items():
        report(group, runs, options.out or options.cache / "report")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
