"""Orders configurations by what each adds to the ensemble per second."""

import json
from dataclasses import dataclass

import numpy as np

from automl.metrics import SurrogateLoss
from automl.search.space import Configuration

SHARES = np.array([0, 0.1, 0.2, 0.35, 0.5, 0.7], np.float32)
# Added to every loss, as a share of the constant model's, so that a table which is almost
# perfectly solved does not outvote the others.
LOSS_FLOOR = 0.03
# Added to every cost: even a free trial takes a turn.
TURN_SECONDS = 0.5
CORE_SECONDS = (10, 20, 50, 100)


@dataclass
class Table:
    name: str
    surrogate: SurrogateLoss
    validated: int  # the rows after so many are test rows
    trials: np.ndarray  # for each candidate; some are the same trial on this table
    reduced: np.ndarray  # a row for each candidate
    seconds: np.ndarray
    floor: float

    @classmethod
    def load(cls, name, loss, validated, files):
        constant, *results = (dict(np.load(file)) for file in files)
        trials = np.unique([file.name for file in files[1:]], return_inverse=True)[1]
        reduced, seconds = (np.array([r[key] for r in results]) for key in ("reduced", "seconds"))
        floor = LOSS_FLOOR * loss.pointwise(constant["reduced"]).mean()
        return cls(name, loss, validated, trials, reduced, seconds, floor)

    def log_loss(self, blends):
        """The logarithm of the loss, so that tables compare by ratios."""
        loss = np.log(self.surrogate.pointwise(blends).mean(axis=-1) + self.floor)
        return loss / 2 if self.surrogate.kind == "squared" else loss

    def with_each(self, blend, chosen=slice(None)):
        """The blend with each candidate mixed in, in a share that other validation rows chose."""
        gaps, middle = self.reduced[chosen] - blend, self.validated // 2
        parts = slice(middle), slice(middle, self.validated), slice(self.validated, None)
        first, second = (
            self.surrogate.pointwise(blend[rows] + SHARES[:, None, None] * gaps[:, rows]).sum(-1)
            for rows in parts[:2]
        )
        for rows, losses in zip(parts, (second, first, first + second), strict=True):
            gaps[:, rows] *= SHARES[losses.argmin(axis=0), None]
        return blend + gaps

    def loss_within(self, order: list[int], seconds: float) -> float:
        """The log of the loss after following `order` so long, over that of its first trial."""
        blend, done = self.reduced[order[0]], [self.trials[order[0]]]
        seconds -= self.seconds[order[0]]
        for index in order[1:]:
            if self.trials[index] not in done and self.seconds[index] <= seconds:
                blend, seconds = self.with_each(blend, [index])[0], seconds - self.seconds[index]
                done.append(self.trials[index])
        return self.log_loss(blend) - self.log_loss(self.reduced[order[0]])


def learn_order(tables: list[Table], fixed: dict[int, int], length: int) -> list[int]:
    """`fixed` gives the candidates at some places, among them the first."""
    order, blends = [fixed[0]], [table.reduced[fixed[0]] for table in tables]
    while len(order) < length:
        gains, costs, mixes = 0.0, 1e-9, []
        for table, blend in zip(tables, blends, strict=True):
            new = ~np.isin(table.trials, table.trials[order])
            mixes.append(np.where(new[:, None], table.with_each(blend), blend))
            gains += table.log_loss(blend) - table.log_loss(mixes[-1])
            costs += new * (table.seconds + TURN_SECONDS)
        rates = np.where(costs > 1e-9, gains / costs, -np.inf)
        rates[list(fixed.values())] = -np.inf
        order.append(fixed.get(len(order), int(rates.argmax())))
        blends = [mix[order[-1]] for mix in mixes]
    return order


def check(tables: list[Table], fixed: dict[int, int], length: int, parts: int = 4) -> None:
    """Each table follows orders that were learned without it."""
    random, results = np.random.default_rng(0), []
    for part in range(parts):
        others = [table for index, table in enumerate(tables) if index % parts != part]
        learned = learn_order(others, fixed, length)
        for table in tables[part::parts]:
            guess = [0, *(1 + random.permutation(len(table.trials) - 1))][:length]
            orders = learned, guess
            results.append([[table.loss_within(o, s) for s in CORE_SECONDS] for o in orders])
    print("Loss over default LightGBM's after", CORE_SECONDS, "core-seconds, on other tables")
    names = "learned order", "random order"
    for name, ratios in zip(names, np.exp(np.mean(results, axis=0)), strict=True):
        print(f"  {name}: {ratios.round(3)}")


def as_toml(portfolio: list[Configuration]) -> str:
    lines = ["# Written by `python -m benchmarks.portfolio`; docs/search.md gives the method."]
    lines.append("portfolio = [")
    for family, params in portfolio:
        pairs = (f"{k} = {json.dumps(v)}" for k, v in ({"family": family} | params).items())
        lines.append(f"  {{ {', '.join(pairs)} }},")
    return "\n".join([*lines, "]\n"])
