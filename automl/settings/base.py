"""What all groups of options share: value types and plain error messages."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from automl.errors import SettingsError
from automl.phrases import did_you_mean

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _split_names(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


def _split_pairs(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    pairs = _split_names(value)
    if not all("=" in pair for pair in pairs):
        raise ValueError("write name=value pairs, separated by commas")
    halves = (pair.rsplit("=", 1) for pair in pairs)
    return {name.strip(): setting.strip() for name, setting in halves}


def _to_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"\s*(\d*\.?\d+)\s*([smhd]?)\s*", value):
        return float(match[1]) * _SECONDS_PER_UNIT[match[2]]
    raise ValueError("give a positive number of seconds, or a duration such as 5m or 2h")


Names = Annotated[list[str], BeforeValidator(_split_names)]
Duration = Annotated[float, BeforeValidator(_to_seconds), Field(gt=0, allow_inf_nan=False)]
FROM_PAIRS = BeforeValidator(_split_pairs)


class Options(BaseModel):
    """A group of options. A field's description is its help text."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True
    )

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`; the error gives the option, what it allows and what it got."""
        for name in values:
            if name not in cls.model_fields:
                hint = did_you_mean(name, cls.model_fields)
                raise SettingsError(f"{name!r} is not an option.{hint}")
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            reason = problem["msg"].removeprefix("Value error, ")
            if not problem["loc"]:
                raise SettingsError(reason) from None
            option = flag(str(problem["loc"][0]))
            reason = reason[0].lower() + reason[1:]
            raise SettingsError(f"{option}: {reason}; got {problem['input']!r}.") from None


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
