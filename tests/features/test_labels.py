"""Numbers and words inside labels."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import automl
from automl.features.labels import LabelParts
from tests.deploy.test_onnx import check
from tests.tables import task_of

BRANDS = {"Arden": 1.0, "Borea": 3.0, "Corvo": 9.0}
QUICK = {"target": "y", "families": "lightgbm", "max_trials": 1, "workers": 1, "quiet": True}


@pytest.mark.parametrize(
    ("label", "numbers"),
    [
        ("23.4 kmpl", [23.4, np.nan]),
        ("190Nm@ 2,000rpm", [190, 2000]),
        ("12,7@ 1,250,000.5", [12.7, 1_250_000.5]),
        ("1,000,5 l", [1000.5, np.nan]),
        ("10-20 years", [10, 20]),
        ("from -5 C", [-5, np.nan]),
        ("", [np.nan, np.nan]),
    ],
)
def test_numbers_are_found(label, numbers):
    np.testing.assert_array_equal(LabelParts(2, [], []).encode([label])[:, 0], numbers)


@pytest.mark.parametrize(
    "labels",
    [
        [f"{n:05}" for n in range(100)],
        [f"size {n}" for n in range(8)],
        [a + b for a in "abcdefgh" for b in "ijklmnop"],
        [f"{n} people thought that this long sentence was no label of any kind" for n in range(99)],
    ],
)
def test_codes_few_labels_and_prose_have_no_parts(labels):
    assert LabelParts.fit(Counter(labels * 5)) is None


def products(rows, seed, name_words):
    random = np.random.default_rng(seed)
    size, brand = random.integers(1, 150, rows), random.choice(list(BRANDS), rows)
    unit = random.choice(["g", "ml"], rows)
    kinds = ["".join(letters) for letters in random.choice(list("abcdefg"), (rows, name_words))]
    names = [" ".join([b, *kind, kind]) for b, kind in zip(brand, kinds, strict=True)]
    table = pd.DataFrame({"name": names, "pack": pd.Series(size).astype(str) + " " + unit})
    return table.assign(y=size * pd.Series(brand).map(BRANDS) + random.normal(size=rows))


def test_a_price_follows_the_quantity_and_the_brand_of_unseen_names(tmp_path):
    model = automl.sweep(products(2500, 0, 4), out=tmp_path / "run", folds=2, **QUICK).model
    assert {"name (first word)", "pack (number)", "pack (first word)"} <= set(model.encoder.names)
    new = products(300, 1, 4)
    assert model.evaluate(new)["r2"] > 0.97
    np.testing.assert_allclose(model.predict([new.iloc[0].to_dict()]), model.predict(new)[:1])


def test_a_category_exports_to_onnx_with_its_parts(tmp_path):
    run = automl.sweep(products(1000, 0, 1), out=tmp_path / "run", folds=2, **QUICK)
    assert "pack (number)" in run.model.encoder.names
    check(run, tmp_path, products(200, 1, 1).drop(columns="y"))


def test_a_clustering_counts_each_column_once():
    table = products(1000, 0, 1)
    task = task_of(table, task="clustering", target=None)
    assert task.dataset.encoder.names == list(table.columns)
