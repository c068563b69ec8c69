"""Made-up tables with a known signal."""

import numpy as np
import pandas as pd


def customers(rows=300, seed=0):
    """Numbers, gaps, a boolean and categories, with a target of each kind."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": random.integers(18, 30, rows),
            "income (k€)": random.normal(0, 20, rows).round(3),
            "debt": np.where(random.random(rows) < 0.15, np.nan, random.gamma(2, 3, rows)),
            "member": random.choice(["Yes", "No"], rows),
            "town": random.choice([f"tÖwn {n}" for n in range(12)], rows),
            "plan": random.choice(["basic", "plus", None], rows),
        }
    )
    signal = table["income (k€)"] / 20 + (table["member"] == "Yes") - table["debt"].isna()
    signal += 2 * (table["town"].str[-1].astype(int) % 2) - 1.3 + random.normal(0, 0.3, rows)
    return table, {
        "binary": np.where(signal > 0, "stays", "leaves"),
        "multiclass": np.digitize(signal, [-0.8, 0.8]) * 10,
        "regression": 50_000 * np.exp(signal / 3),
    }


def labelled(kind, rows=300, seed=0):
    table, targets = customers(rows, seed)
    return table.assign(y=targets[kind])


def with_dates_and_text(table):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(len(table)) * 37 % 400, "D")
    notes = [
        f"call number {n} went {'well' if n % 3 else 'badly'} today" for n in range(len(table))
    ]
    return table.assign(joined=days.strftime("%Y-%m-%d"), note=notes)


def sales(days=70):
    random = np.random.default_rng(0)
    dates = pd.date_range("2024-01-01", periods=days)
    table = pd.DataFrame({"shop": np.repeat(["north", "south"], days), "day": np.tile(dates, 2)})
    table["offer"] = random.random((days, 2)).T.ravel().round(2)
    table["sold"] = 50 + 3 * table["day"].dt.day_of_week + 20 * table["offer"]
    table["sold"] += random.normal(0, 1, len(table))
    return table.assign(day=table["day"].dt.strftime("%Y-%m-%d"))


def split_sales(table, steps=3):
    later = table["day"] >= sorted(set(table["day"]))[-steps]
    return table[~later], table[later]


FORECAST = {"target": "sold", "horizon": 3, "id_columns": ["shop"], "known_columns": ["offer"]}

# One quick configuration of each family, with every recipe somewhere.
SMALL = {
    "lightgbm": {"learning_rate": 0.4, "num_leaves": 5, "min_data_in_leaf": 5, "crosses": 30},
    "neural_network": {"width": 64, "depth": 1, "ramps": 6, "learning_rate": 0.02},
    "linear": {"squash": True, "ramps": 6, "category_pairs": 4},
    "random_forest": {"trees": 4, "min_samples_leaf": 10},
    "kernel_ridge": {"max_rows": 60, "smooth": True},
    "svm": {"max_rows": 60},
    "nearest_neighbours": {"max_rows": 60, "top_columns": 3},
}
