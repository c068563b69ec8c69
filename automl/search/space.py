"""A task's search space: its families, their hyperparameter ranges and the portfolio."""

import functools
import importlib.util
import itertools
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from automl.errors import SettingsError, did_you_mean, listing
from automl.families import Family, find_family
from automl.families.tabular.estimator import family_of
from automl.files import bundled
from automl.leaderboard.ranking import ENSEMBLE
from automl.settings import Settings, import_named, read_toml
from automl.tasks import Task

MAX_GRID_POINTS = 100_000
_FLAGS = ("always", "optional", "recipes")

Configuration = tuple[str, dict[str, Any]]  # a family and its parameters


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


@dataclass(frozen=True)
class Choices:
    choices: list[Any]
    default: Any

    def holds(self, value: Any) -> bool:
        return value in self.choices

    def check(self, name: str, value: Any) -> None:
        """Refuse a value that the learner cannot take. Numbers need not be among the listed."""
        if _is_number(self.default):
            minimum = 0 if 0 in self.choices else 1e-12
            whole = all(isinstance(choice, int) for choice in self.choices)
            Range(0 if whole else 0.0, 1, self.default, min=minimum).check(name, value)
        elif not any(value == choice and type(value) is type(choice) for choice in self.choices):
            raise SettingsError(f"{name} must be one of {listing(self.choices)}; got {value!r}.")


@dataclass(frozen=True)
class Range:
    """A hyperparameter searched from `low` to `high`; a user may set it from `min` to `max`."""

    low: float
    high: float
    default: float
    log: bool = False
    min: float | None = None
    max: float = math.inf

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def holds(self, value: Any) -> bool:
        return _is_number(value) and self.low <= value <= self.high

    def check(self, name: str, value: Any) -> None:
        minimum = min(self.low, 1e-12 if self.log else 0) if self.min is None else self.min
        kind = "a whole number" if self.whole else "a number"
        if not _is_number(value) or (self.whole and not isinstance(value, int)):
            raise SettingsError(f"{name} must be {kind}; got {value!r}.")
        if not minimum <= value <= self.max:
            lower = "above 0" if minimum == 1e-12 else f"from {minimum:g}"
            upper = f" up to {self.max:g}" if self.max < math.inf else ""
            raise SettingsError(f"{name} must be {kind} {lower}{upper}; got {value!r}.")


Parameter = Choices | Range


@dataclass(frozen=True)
class FamilySpace:
    name: str
    family: Family
    parameters: dict[str, Parameter]
    always: bool = False  # a baseline: it runs first, whatever the settings say
    optional: bool = False  # it runs only when named
    given: bool = False  # the user chose its values, so they are tried as written
    grid: bool = False  # every combination is tried, and none is pruned

    def complete(self, params: dict[str, Any]) -> dict[str, Any]:
        return {name: params.get(name, each.default) for name, each in self.parameters.items()}


@dataclass(frozen=True)
class Space:
    """A search space. The portfolio's first `initial_trials` run in order; the rest wait."""

    families: dict[str, FamilySpace]
    portfolio: list[Configuration]
    initial_trials: int


def parse_parameter(name: str, written: Any, known: Parameter | None = None) -> Parameter:
    """A table, a list of values or one value. `known` is the built-in range that it overrides."""
    if not isinstance(written, dict):
        written = {"choices": written if isinstance(written, list) else [written]}
    parameter = (
        _parse_choices(name, written) if "choices" in written else _parse_range(name, written)
    )
    if known is None:
        return parameter
    ends = parameter.choices if isinstance(parameter, Choices) else [parameter.low, parameter.high]
    for value in ends:
        known.check(name, value)
    if isinstance(parameter, Range) and isinstance(known.default, float):
        parameter = replace(parameter, low=float(parameter.low), high=float(parameter.high))
    if "default" not in written and parameter.holds(known.default):
        parameter = replace(parameter, default=known.default)
    return parameter


def _parse_choices(name: str, written: dict[str, Any]) -> Choices:
    choices = written["choices"]
    if not isinstance(choices, list) or not choices or written.keys() - {"choices", "default"}:
        raise SettingsError(f"{name} needs a list of one or more values; got {written!r}.")
    if written.get("default", choices[0]) not in choices:
        raise SettingsError(f"{name}: the default {written['default']!r} is not among the choices.")
    return Choices(choices, written.get("default", choices[0]))


def _parse_range(name: str, written: dict[str, Any]) -> Range:
    low, high = written.get("low", math.nan), written.get("high", math.nan)
    unknown = written.keys() - Range.__dataclass_fields__.keys()
    if unknown or not (_is_number(low) and _is_number(high)):
        raise SettingsError(
            f"{name} needs numbers low and high, and may have log; got {written!r}."
        )
    if low > high:
        raise SettingsError(f"{name}: low ({low}) is above high ({high}).")
    if written.get("log") and low <= 0:
        raise SettingsError(f"{name}: a log range must start above 0; got {low}.")
    middle = math.sqrt(low * high) if written.get("log") else (low + high) / 2
    fields: dict[str, Any] = {"default": middle} | written
    parameter = Range(**fields)
    if not parameter.holds(parameter.default):
        raise SettingsError(f"{name}: the default {parameter.default!r} is outside the range.")
    return replace(parameter, default=round(parameter.default)) if parameter.whole else parameter


def _read_built_in(file: str) -> dict[str, Any]:
    """A file's content on top of that of the files it extends."""
    own = read_toml(bundled("search_spaces") / file)
    return functools.reduce(_merged, [*map(_read_built_in, own.get("extends", ())), own], {})


def _merged(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    merged = below | above
    for key in below.keys() & above.keys():
        if isinstance(above[key], dict):
            merged[key] = _merged(below[key], above[key])
        elif isinstance(above[key], list):
            merged[key] = below[key] + above[key]
    return merged


def built_in_space(task: type[Task]) -> Space:
    written = _read_built_in(f"{task.name}.toml")
    shared, families = written.get("recipes", {}), {}
    for name, table in written["families"].items():
        ranges = {key: value for key, value in table.items() if key not in _FLAGS}
        ranges |= {key: shared[key] for key in table.get("recipes", ()) if key in shared}
        families[name] = FamilySpace(
            name,
            find_family(task.family_package, name),
            {key: parse_parameter(f"{name}.{key}", value) for key, value in ranges.items()},
            always=table.get("always", False),
            optional=table.get("optional", False),
        )
    portfolio = [(params.pop("family"), params) for params in written.get("portfolio", [])]
    return Space(families, portfolio, written.get("initial_trials", len(portfolio)))


def load_space(task: Task, settings: Settings) -> Space:
    """The space to search. Every mistake in `--space` or `--families` is refused here."""
    space = built_in_space(type(task))
    if settings.space is not None:
        space = _overridden(space, _written_tables(settings))
    for name in settings.families:
        _check_family_name(name, space)
        space.families[name].family.require_installed(name)
    families = {
        name: each
        for name, each in space.families.items()
        if each.always
        or (name in settings.families if settings.families else _joins_by_default(each))
    }
    for name, each in families.items():
        if each.family.savable:
            continue
        if settings.families or settings.space is not None:
            families[name] = replace(each, family=replace(each.family, savable=True))
        else:
            # It adds nothing to the saved model, so it gets one trial, to compare with.
            defaults = each.complete({}).items()
            families[name] = replace(each, parameters={k: Choices([v], v) for k, v in defaults})
    searched = {name for name, each in families.items() if each.family.savable}
    initial_trials = sum(name in searched for name, _ in space.portfolio[: space.initial_trials])
    portfolio = [(name, params) for name, params in space.portfolio if name in searched]
    portfolio += [(name, {}) for name in families if all(name != other for other, _ in portfolio)]
    return Space(
        families, [(name, families[name].complete(p)) for name, p in portfolio], initial_trials
    )


def names_estimators(settings: Settings) -> bool:
    """Whether the space brings estimators of the user's own."""
    tables = _written_tables(settings) or {}
    return any(isinstance(table, dict) and "estimator" in table for table in tables.values())


def _written_tables(settings: Settings) -> Any:
    written = read_toml(settings.space) if isinstance(settings.space, Path) else settings.space
    return written and written.get("families", written)


def _joins_by_default(space: FamilySpace) -> bool:
    modules = space.family.needs[1:]
    return not space.optional and all(importlib.util.find_spec(module) for module in modules)


def _check_family_name(name: str, space: Space) -> None:
    if name not in space.families:
        raise SettingsError(f"{name!r} is not a family here.{did_you_mean(name, space.families)}")


def _overridden(space: Space, tables: Any) -> Space:
    if not isinstance(tables, dict) or not tables:
        raise SettingsError("--space names no family. Write a table such as [families.lightgbm].")
    families = {name: each for name, each in space.families.items() if each.always}
    grid: list[list[Configuration]] = []
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise SettingsError(f"--space: {name!r} must be a table such as [families.{name}].")
        if "estimator" in table:
            families[name] = _own_family(name, table, space)
        else:
            _check_family_name(name, space)
            families[name] = _with_ranges(replace(space.families[name], optional=False), table)
        families[name].family.require_installed(name)
        if families[name].grid:
            grid.append(_grid_points(families[name]))
    # Grids take turns, so that a short budget reaches every family.
    points = [point for turn in itertools.zip_longest(*grid) for point in turn if point]
    kept = [s for s in space.portfolio if s[0] in families and not families[s[0]].given]
    return Space(families, points + kept, len(points))


def _with_ranges(space: FamilySpace, table: dict[str, Any]) -> FamilySpace:
    if not table:
        return space
    for key in table.keys() - space.parameters.keys():
        hint = did_you_mean(key, space.parameters)
        raise SettingsError(f"--space: {space.name} has no parameter {key!r}.{hint}")
    parameters = {
        key: parse_parameter(f"{space.name}.{key}", table.get(key, known.default), known)
        for key, known in space.parameters.items()
    }
    return _given(replace(space, parameters=parameters))


def _given(space: FamilySpace) -> FamilySpace:
    listed = all(isinstance(each, Choices) for each in space.parameters.values())
    return replace(space, given=True, grid=listed)


def _own_family(name: str, table: dict[str, Any], space: Space) -> FamilySpace:
    if name in (*space.families, ENSEMBLE) or not name.isidentifier():
        raise SettingsError(
            f"--space: give your estimator a new, one-word name instead of {name!r}."
        )
    ranges = dict(table)
    estimator = ranges.pop("estimator")
    estimator = import_named(estimator) if isinstance(estimator, str) else estimator
    if not all(hasattr(estimator, method) for method in ("fit", "predict", "get_params")):
        raise SettingsError(f"--space: {name}.estimator is not a scikit-learn estimator.")
    estimator = estimator() if isinstance(estimator, type) else estimator
    for key in ranges.keys() - estimator.get_params().keys():
        hint = did_you_mean(key, estimator.get_params())
        raise SettingsError(f"--space: {name} has no parameter {key!r}.{hint}")
    parameters = {key: parse_parameter(f"{name}.{key}", value) for key, value in ranges.items()}
    return _given(FamilySpace(name, family_of(estimator), parameters))


def _grid_points(space: FamilySpace) -> list[Configuration]:
    listed = {
        key: each.choices for key, each in space.parameters.items() if isinstance(each, Choices)
    }
    if (size := math.prod(map(len, listed.values()))) > MAX_GRID_POINTS:
        raise SettingsError(
            f"--space: the grid of {space.name} has {size:,} points, over the limit of "
            f"{MAX_GRID_POINTS:,}. Give some parameter a range instead."
        )
    points = itertools.product(*listed.values())
    return [(space.name, dict(zip(listed, point, strict=True))) for point in points]
