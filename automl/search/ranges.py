"""The values that one parameter may take."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

from automl.errors import SettingsError
from automl.phrases import listing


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
            least = 0 if 0 in self.choices else 1e-12
            whole = all(isinstance(choice, int) for choice in self.choices)
            Range(0 if whole else 0.0, 1, self.default, least=least).check(name, value)
        elif not any(value == choice and type(value) is type(choice) for choice in self.choices):
            raise SettingsError(f"{name} must be one of {listing(self.choices)}; got {value!r}.")


@dataclass(frozen=True)
class Range:
    """Searched from `low` to `high`. A user may set anything from `least` to `most`."""

    low: float
    high: float
    default: float
    log: bool = False
    least: float | None = None
    most: float = math.inf

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def holds(self, value: Any) -> bool:
        return _is_number(value) and self.low <= value <= self.high

    def check(self, name: str, value: Any) -> None:
        least = min(self.low, 1e-12 if self.log else 0) if self.least is None else self.least
        kind = "a whole number" if self.whole else "a number"
        if not _is_number(value) or (self.whole and not isinstance(value, int)):
            raise SettingsError(f"{name} must be {kind}; got {value!r}.")
        if not least <= value <= self.most:
            start = "above 0" if least == 1e-12 else f"from {least:g}"
            end = f" up to {self.most:g}" if self.most < math.inf else ""
            raise SettingsError(f"{name} must be {kind} {start}{end}; got {value!r}.")

    def as_floats(self) -> Self:
        return replace(self, low=float(self.low), high=float(self.high))


Parameter = Choices | Range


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
        parameter = parameter.as_floats()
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
