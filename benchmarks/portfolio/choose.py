"""Orders configurations by what each adds to the ensemble per second."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from automl.metrics import SurrogateLoss
from benchmarks.portfolio.collect import candidates, result_file

SHARES = np.array([0, 0.1, 0.2, 0.35, 0.5, 0.7, 1], np.float32)
# Added to every loss, as a share of the constant model's, so that a table which is almost
# perfectly solved does not outvote the others.
LOSS_FLOOR = 0.03
# Added to every cost: even a free trial takes a turn.
TURN_SECONDS = 1.0


@dataclass
class Table:
    name: str
    reduced: np.ndarray  # a row for each candidate
    constant: np.ndarray
    seconds: np.ndarray
    surrogate: SurrogateLoss

    @classmethod
    def load(cls, cache: Path, name: str, wanted):
        results = [np.load(result_file(cache, name, each)) for each in wanted]
        return cls(
            name,
            np.array([result["reduced"] for result in results]),
            results[0]["constant"],
            np.array([result["seconds"] for result in results]),
            SurrogateLoss(str(results[0]["kind"]), np.empty(0), None),
        )

    def log_loss(self, blends):
        """The logarithm of the loss, so that tables compare by ratios."""
        floor = LOSS_FLOOR * self.surrogate.pointwise(self.constant).mean()
        loss = np.log(self.surrogate.pointwise(blends).mean(axis=-1) + floor)
        return loss / 2 if self.surrogate.kind == "squared" else loss

    def with_each(self, blend, chosen=slice(None)):
        """The blend with each candidate mixed in; each half takes the share the other likes."""
        gaps = self.reduced[chosen] - blend
        halves = slice(0, len(blend) // 2), slice(len(blend) // 2, None)
        mixed = np.empty_like(gaps)
        for judge, half in (halves, halves[::-1]):
            tried = blend[judge] + SHARES[:, None, None] * gaps[:, judge]
            share = SHARES[self.surrogate.pointwise(tried).mean(axis=-1).argmin(axis=0)]
            mixed[:, half] = blend[half] + share[:, None] * gaps[:, half]
        return mixed


def learn_order(tables: list[Table], length: int) -> list[int]:
    """Candidate 0, default LightGBM, comes first: it serves any table on any budget."""
    order, blends = [0], [table.reduced[0] for table in tables]
    seconds = np.mean([table.seconds for table in tables], axis=0) + TURN_SECONDS
    while len(order) < length:
        mixed = [table.with_each(blend) for table, blend in zip(tables, blends, strict=True)]
        gains = [
            t.log_loss(b) - t.log_loss(m) for t, b, m in zip(tables, blends, mixed, strict=True)
        ]
        value = np.mean(gains, axis=0) / seconds
        value[order] = -np.inf
        order.append(int(value.argmax()))
        blends = [each[order[-1]] for each in mixed]
    return order


def blend_within(table: Table, order, seconds: float = np.inf):
    """The ensemble after following `order` so long."""
    blend = table.reduced[order[0]]
    for index, spent in zip(order[1:], np.cumsum(table.seconds[order])[1:], strict=True):
        if spent <= seconds:
            blend = table.with_each(blend, [index])[0]
    return blend


def loss_within(table: Table, order, seconds: float) -> float:
    """The log of that ensemble's loss over default LightGBM's."""
    return table.log_loss(blend_within(table, order, seconds)) - table.log_loss(table.reduced[0])


def check(tables: list[Table], length: int, budgets=(10, 20, 40)) -> None:
    """Each table follows an order learned without it, against random orders."""
    random = np.random.default_rng(0)
    count = len(tables[0].seconds)
    learned, guessed = [], []
    for table in tables:
        order = learn_order([other for other in tables if other is not table], length)
        learned.append([loss_within(table, order, budget) for budget in budgets])
        for _ in range(5):
            order = [0, *(1 + random.permutation(count - 1))[: length - 1]]
            guessed.append([loss_within(table, order, budget) for budget in budgets])
    print("Loss over default LightGBM's after", budgets, "core-seconds, leave one table out")
    for name, results in (("learned order", learned), ("random orders", guessed)):
        print(f"  {name}: {np.exp(np.mean(results, axis=0)).round(3)}")


def extra_gains(tables: list[Table], order: list[int], names: list[str]) -> None:
    """What each of the last candidates adds to the ensemble of `order`, with its time free."""
    ratios = []
    for table in tables:
        blend = blend_within(table, order)
        mixed = table.with_each(blend, slice(-len(names), None))
        ratios.append(table.log_loss(mixed) - table.log_loss(blend))
    for name, column in zip(names, np.transpose(ratios), strict=True):
        best = f"{np.exp(column.min()):.3f} on {tables[column.argmin()].name}"
        print(f"Loss with {name} over loss without: {np.exp(column.mean()):.3f}; {best}")


def as_toml(order: list[int]) -> str:
    lines = ["# Written by `python -m benchmarks.portfolio`; docs/search.md gives the method."]
    known = list(candidates())
    for family, params in (known[index] for index in order):
        pairs = {"family": family} | params
        lines += [
            "",
            "[[portfolio]]",
            *(f"{key} = {json.dumps(value)}" for key, value in pairs.items()),
        ]
    return "\n".join(lines) + "\n"
