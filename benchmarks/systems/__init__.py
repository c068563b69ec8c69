"""The systems that can be compared, and how the command line names them."""

import dataclasses

OURS = "automl"
PEER_TIME = "peer"


@dataclasses.dataclass(frozen=True)
class System:
    adapter: str
    groups: tuple[str, ...]
    environment: str | None = None
    preset: str = ""
    takes_budget: bool = True


SYSTEMS = {
    OURS: System("ours", ("tables", "forecasts")),
    "autogluon-medium": System("autogluon_tables", ("tables",), "autogluon", "medium_quality"),
    "autogluon-best-v150": System(
        "autogluon_tables", ("tables",), "autogluon", "best_quality_v150"
    ),
    "autogluon-best": System("autogluon_tables", ("tables",), "autogluon", "best_quality"),
    "flaml": System("flaml_tables", ("tables",), "flaml"),
    "lightgbm": System("lightgbm_tables", ("tables",), "lightgbm", takes_budget=False),
    "autogluon-timeseries": System("autogluon_forecasts", ("forecasts",), "autogluon"),
    "seasonal-naive": System("seasonal_naive", ("forecasts",), takes_budget=False),
}


@dataclasses.dataclass(frozen=True)
class Entrant:
    """A system with a budget: seconds, `peer` (the time the pacing peer took), or none."""

    name: str
    budget: str = ""

    @classmethod
    def parse(cls, text: str) -> "Entrant":
        name, _, budget = text.strip().partition("@")
        if name not in SYSTEMS:
            raise ValueError(f"Unknown system '{name}'. Choose from: {', '.join(SYSTEMS)}.")
        if not SYSTEMS[name].takes_budget:
            if budget:
                raise ValueError(f"'{name}' takes no budget: write it without '@{budget}'.")
        elif budget != PEER_TIME and not (budget.isdecimal() and int(budget) > 0):
            raise ValueError(f"'{text}' needs a budget: {name}@SECONDS or {name}@{PEER_TIME}.")
        return cls(name, budget)

    @property
    def system(self) -> System:
        return SYSTEMS[self.name]

    def is_called(self, text: str) -> bool:
        return text in (self.name, str(self))

    def __str__(self) -> str:
        return f"{self.name}@{self.budget}" if self.budget else self.name


PACING_PEER = {
    "tables": Entrant("autogluon-medium", "60"),
    "forecasts": Entrant("autogluon-timeseries", "60"),
}
DEFAULT_ENTRANTS = {
    "tables": "automl@30,autogluon-medium@60,autogluon-best-v150@60,flaml@60,lightgbm",
    "forecasts": "automl@30,automl@peer,autogluon-timeseries@60,seasonal-naive",
}
